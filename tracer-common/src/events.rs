//! The records and settings of events, and of the calls that are timed in the kernel.

use core::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

use crate::probes::{MAX_TEXTS, TextArgument};
use crate::records::ThreadKey;
use crate::sockets::Endpoint;

/// The most bytes that are kept of a tracepoint's entry.
pub const MAX_ENTRY: usize = 4096;
/// A bound on the numbers of one ABI's system calls.
pub const MAX_SYSCALLS: usize = 512;
/// The kernel passes a system call so many arguments, and no more are kept of a kernel function.
pub const MAX_KERNEL_ARGUMENTS: usize = 6;

/// The kernel has killed a process for lack of memory. The record is followed by the names along the
/// path of the cgroup that was at its limit.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct OomKill {
    pub ts: u64,
    pub kind: u8,
    /// What ran out: one of the constants below.
    pub short_of: u8,
    pub _pad: [u8; 2],
    pub key: ThreadKey,
    /// The cgroup's limit, in pages.
    pub limit: u64,
}

impl OomKill {
    pub const UNKNOWN: u8 = 0;
    pub const CGROUP: u8 = 1;
    pub const MACHINE: u8 = 2;
}

/// TCP has sent a segment again. `local` and `remote` are as the socket that sent it has them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Retransmit {
    pub ts: u64,
    pub kind: u8,
    /// The socket is not the scope's, but its other end is.
    pub by_peer: u8,
    /// The socket's `tcp_ca_state`.
    pub congestion: u8,
    /// No other segment was waiting for its acknowledgment.
    pub is_alone: u8,
    /// The thread that connected the scope's socket, or listened for it.
    pub key: ThreadKey,
    /// A thread that is waiting on each end of the connection, or none.
    pub waiters: [ThreadKey; 2],
    pub local: Endpoint,
    pub remote: Endpoint,
}

/// A tracepoint has fired. The record is followed by its entry, laid out as its format says.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct TracepointHit {
    pub ts: u64,
    pub kind: u8,
    pub _pad: u8,
    pub tracepoint: u16,
    pub key: ThreadKey,
}

/// Describes a tracepoint in one word, which is given to the kernel as its BPF cookie.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct TracepointCookie {
    pub tracepoint: u16,
    /// The size of the entry without its strings and other arrays of variable length.
    pub size: u16,
    /// The offset of the word that locates the last of those, or 0 if there is none.
    pub locator: u16,
    /// The offset from which that word counts.
    pub origin: u16,
}

/// What one CPU has left out, and its rate limits. The recorder resets each count as it reads it.
#[repr(C)]
pub struct EventCounts {
    /// Each retransmit or stack advances its time, and none is sent while that lies in the future.
    pub next_retransmit_at: AtomicU64,
    pub next_stack_at: AtomicU64,
    pub over_rate: AtomicU64,
    /// The records for which no memory was free.
    pub skipped_events: AtomicU64,
    pub skipped_calls: AtomicU64,
    /// The records of calls that were too short to be kept.
    pub filtered_calls: AtomicU64,
    pub _pad: [u64; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct EventSettings {
    /// System calls that are shorter than this many nanoseconds are left out.
    pub min_duration: u64,
    /// The scope is the whole machine, so it includes what belongs to no thread.
    pub whole_machine: u32,
    /// System calls or kernel functions are probed.
    pub has_calls: u32,
    /// How many of their arguments are kept, and which are strings.
    pub arguments: u32,
    pub texts: [TextArgument; MAX_TEXTS],
    /// The index of CPU 0's buffer for the stacks of tracepoints.
    pub first_stack_buffer: u32,
    /// By number, first for 64-bit programs and then for 32-bit ones: a probed system call's function
    /// id plus 1, or else 0.
    pub syscalls: [u16; 2 * MAX_SYSCALLS],
    pub layout: EventLayout,
}

/// Offsets in the running kernel's structures, in bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct EventLayout {
    /// `mark_victim` passes a task. Earlier kernels pass its id.
    pub victim_is_task: u32,
    /// `tcp_retransmit_skb` also fires for a failed attempt, and then passes its error.
    pub retransmit_has_error: u32,
    /// The pointer in `css_set` to a task's memory cgroup, or [`crate::settings::ABSENT`] if the
    /// kernel lacks that or one of the next fields.
    pub css_set_memcg: u32,
    pub css_parent: u32,
    /// The `page_counter`s of memory, and in cgroup v1 of memory and swap together.
    pub memcg_memory: u32,
    pub memcg_with_swap: u32,
    /// How often this very cgroup has run out of memory.
    pub memcg_ooms: u32,
    pub counter_usage: u32,
    pub counter_max: u32,
    pub socket_net: u32,
    pub net_inum: u32,
    pub socket_congestion: u32,
    pub socket_in_flight: u32,
    pub socket_queue: u32,
    pub queue_head: u32,
    pub entry_link: u32,
    pub entry_private: u32,
    pub poll_task: u32,
    pub task_stack: u32,
    pub _pad: u32,
}
