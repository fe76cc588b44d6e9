//! The time that interrupts, the hypervisor and reclaim take from a thread's run.

use core::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

use crate::records::ThreadKey;

/// The bits that say which kinds of taken time a recording measures.
pub mod measured {
    pub const IRQ: u8 = 1;
    pub const STEAL: u8 = 2;
    pub const RECLAIM: u8 = 4;
}

/// What was taken from the running thread since its previous record, switch or tick. A run from which
/// nothing was taken has no record.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Taken {
    pub ts: u64,
    pub kind: u8,
    /// One of [`crate::memory::stall`], for the wait that the next switch begins.
    pub stall: u8,
    pub _pad: [u8; 2],
    pub key: ThreadKey,
    pub since: u64,
    pub irq: u64,
    pub steal: u64,
    pub reclaim: u64,
}

/// One CPU's totals of taken time. The programs that add to them interrupt each other, so each has a
/// total of its own, which only grows.
#[repr(C)]
pub struct TakenClocks {
    /// The thread that has had the CPU since `since`, when the totals were as in the next three.
    pub key: AtomicU64,
    pub since: AtomicU64,
    pub seen_irq: AtomicU64,
    pub seen_steal: AtomicU64,
    pub seen_reclaim: AtomicU64,
    pub hard: Stopwatch,
    pub soft: Stopwatch,
    pub reclaim: Stopwatch,
    /// The current thread has sent a local packet, which the next softirq will deliver.
    pub own_packet: AtomicU64,
    /// The program for the end of a softirq has run, so one that is timed will be seen to end.
    pub times_softirqs: AtomicU64,
    pub _pad: [u64; 3],
}

#[repr(C)]
pub struct Stopwatch {
    pub total: AtomicU64,
    /// When it was started, or 0 while it is stopped.
    pub since: AtomicU64,
}
