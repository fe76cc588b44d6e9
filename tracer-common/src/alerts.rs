//! Alerts: what the eBPF programs report to the recorder's thread that manages uprobes. They have a
//! ring of their own, and never reach the trace.

use core::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

/// A thread of the scope.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Member {
    pub pid: u32,
    pub tid: u32,
    /// Threads with the same value have the same root directory and the same mounts.
    pub view: u64,
    /// The thread has perf events. A thread without any cannot have inherited those of the probes.
    pub has_events: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Alert {
    pub ts: u64,
    /// One of the constants below.
    pub kind: u64,
    pub thread: Member,
    pub remapped: Remapped,
}

impl Alert {
    pub const FORKED: u64 = 0;
    pub const EXECED: u64 = 1;
    /// The thread was moved to a cgroup of the scope, or created there by a task outside the scope.
    pub const ENTERED: u64 = 2;
    /// The thread has perf events, and was moved to or created in a cgroup outside the scope.
    pub const LEFT: u64 = 3;
    /// The thread has stopped for a debugger. It need not be in the scope.
    pub const DEBUGGED: u64 = 4;
    /// The thread has mapped other memory in place of code with breakpoints, and has been sent
    /// SIGSTOP.
    pub const REMAPPED: u64 = 5;

    /// The size of the ring for alerts.
    pub const RING_BYTES: u32 = 1 << 20;
}

/// The range of addresses at which a file's code was mapped before it was replaced.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Remapped {
    pub start: u64,
    pub end: u64,
    /// The difference between an address in the range and the offset of its code in the file.
    pub bias: u64,
}

#[repr(C)]
pub struct AlertState {
    /// The number of alerts that did not fit in their ring.
    pub lost: AtomicU64,
    /// When the latest [`Alert::DEBUGGED`] was sent, which limits their rate.
    pub debugged_at: AtomicU64,
}

/// Offsets in the running kernel's structures, in bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Layout {
    pub task_ptrace: u32,
    /// This is [`crate::settings::ABSENT`] on kernels where a task has several perf contexts.
    pub task_perf_context: u32,
    pub task_nsproxy: u32,
    pub task_fs: u32,
    pub nsproxy_mounts: u32,
    pub mounts_inum: u32,
    pub fs_root: u32,
    pub dentry_inode: u32,
    pub inode_number: u32,
    pub mm_flags: u32,
    pub mm_start_code: u32,
    pub mm_end_code: u32,
    pub vma_start: u32,
    pub vma_flags: u32,
    pub vma_page_offset: u32,
    pub vma_file: u32,
    pub vma_private_pages: u32,
}
