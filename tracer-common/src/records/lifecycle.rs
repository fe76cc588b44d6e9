//! The records that describe a thread, and those of its renames, execs and exit.

use bytemuck::{Pod, Zeroable};

use super::{ProcessKey, Status, ThreadKey};

/// A thread's ids in the recorder's PID namespace and in its own.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
    pub ns_pid: u32,
    pub ns_tid: u32,
}

/// Describes a thread. It is sent before any other record refers to the thread, and again whenever
/// the description changes.
///
/// The record is followed by the names of the thread's cgroup and of its ancestors, leaf first,
/// each ending in a NUL.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Task {
    pub ts: u64,
    pub kind: u8,
    /// Why the record was sent: one of the constants below, up to [`Task::GROUP_MOVED`].
    pub cause: u8,
    /// Any of the constants from [`Task::IN_SCOPE`] on.
    pub flags: u16,
    pub key: ThreadKey,
    /// The thread that created this one, if the cause is [`Task::FORKED`].
    pub creator: ThreadKey,
    pub uid: u32,
    pub process: ProcessKey,
    pub parent: ProcessKey,
    pub ids: Ids,
    pub comm: [u8; 16],
    pub status: Status,
    pub cpu: u32,
    /// The address at which the process's stack began. It differs after each exec and
    /// `/proc/PID/stat` shows it too, so the recorder can tell whether `/proc` still describes the
    /// same program.
    pub start_stack: u64,
    /// The CPU time of the process's threads that have exited and been released.
    pub dead_threads_cpu: u64,
    /// See [`super::Resync::lost_at`].
    pub lost_at: u64,
}

impl Task {
    /// No event caused the record: the recorder had no description of the thread, or an outdated
    /// one.
    pub const DISCOVERED: u8 = 0;
    pub const FORKED: u8 = 1;
    pub const EXECED: u8 = 2;
    pub const MOVED: u8 = 3;
    /// The thread moved to another cgroup together with all the threads of its process.
    pub const GROUP_MOVED: u8 = 4;

    pub const IN_SCOPE: u16 = 1;
    pub const KERNEL_THREAD: u16 = 2;
    /// The cgroup's path could not be read, or was too long.
    pub const NO_CGROUP: u16 = 4;
    /// The thread's process has other threads.
    pub const HAS_THREADS: u16 = 8;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Rename {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 3],
    pub key: ThreadKey,
    pub comm: [u8; 16],
}

/// An exec in the scope. The record is followed by `filename_len` bytes of file name, and then by
/// the NUL-separated arguments. An empty file name means that neither could be read.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Exec {
    pub ts: u64,
    pub kind: u8,
    pub truncated: u8,
    pub filename_len: u16,
    pub key: ThreadKey,
}

/// A thread begins to exit. It keeps running until its [`super::LastSwitch`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Exit {
    pub ts: u64,
    pub kind: u8,
    /// No thread of the process is still alive. Two threads that exit together can both report
    /// this.
    pub none_alive: u8,
    pub _pad: [u8; 2],
    pub key: ThreadKey,
    /// The thread's exit status, encoded as by `wait`.
    pub status: u32,
    pub process_status: u32,
    pub cpu_time: u64,
    /// The CPU time of the process's other threads. It omits those that have exited and are not
    /// released yet.
    pub other_threads_cpu: u64,
    pub max_rss_pages: u64,
}
