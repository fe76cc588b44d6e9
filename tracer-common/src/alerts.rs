//! What the eBPF programs tell the thread that keeps the probes in place.

use core::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

/// A thread of the scope.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Member {
    pub pid: u32,
    pub tid: u32,
    /// Threads with one value have the same root directory and the same mounts.
    pub view: u64,
    /// It has perf events. Without any, it cannot have inherited those of the probes.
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
    /// It was moved to a cgroup of the scope, or made there by a task from outside.
    pub const ENTERED: u64 = 2;
    pub const LEFT: u64 = 3;
    /// It has stopped for a debugger, and need not be in the scope.
    pub const DEBUGGED: u64 = 4;
    /// It has put other memory in the place of code with breakpoints, and has been sent SIGSTOP.
    pub const REMAPPED: u64 = 5;

    /// The size of their ring.
    pub const RING_BYTES: u32 = 1 << 20;
}

/// Addresses at which a file's code used to be mapped.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Remapped {
    pub start: u64,
    pub end: u64,
    /// An address there, less the offset in the file of what it held.
    pub bias: u64,
}

#[repr(C)]
pub struct AlertState {
    /// Alerts that did not fit their ring.
    pub lost: AtomicU64,
    pub debugged_at: AtomicU64,
}

/// Offsets in the running kernel's structures, in bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Layout {
    pub task_ptrace: u32,
    /// [`crate::settings::ABSENT`] where a task has several such contexts.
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
