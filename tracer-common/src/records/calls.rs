//! The records of probed calls.

use bytemuck::{Pod, Zeroable};

use super::ThreadKey;

/// A probed function is entered or left, or a static probe is hit. The record is followed by one
/// [`super::Reading`] of the thread's total for each counter, then by the arguments, and last by a
/// [`Text`] for each string among them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    pub ts: u64,
    pub kind: u8,
    /// One of the constants below, up to [`Call::UNWINDS`].
    pub role: u8,
    pub function: u16,
    pub key: ThreadKey,
    /// A value that is the same at a call's entry and at its exit, and so pairs them: the stack
    /// pointer, the stack pointer minus the top of a goroutine's stack, or a span's id.
    pub position: u64,
    /// At an exit, this is the return register. At an entry, it is the position of an earlier call
    /// that was unwound, or 0.
    pub value: u64,
    /// The address of the goroutine, and its id if that is known. Outside Go, these two fields hold
    /// what [`Call::site`], [`Call::frame`] and [`Call::held_since`] return.
    pub goroutine: u64,
    pub goid: u64,
    /// The total duration of the thread's waits so far. It omits `unseen_switches` waits, which
    /// could not be timed.
    pub off_cpu: u64,
    pub unseen_switches: u32,
    /// This number changes whenever the counters' totals miss an interval on the CPU.
    pub uncounted_switches: u32,
    /// This number changes whenever a record of one of the process's goroutines or spans is lost.
    pub losses: u32,
    /// One of [`crate::probes::pairing`].
    pub pairing: u8,
    pub arguments: u8,
    /// Any of the constants from [`Call::UNTIMED`] on.
    pub flags: u8,
    /// The length of the strings at the record's end, in words.
    pub text_words: u8,
}

impl Call {
    pub const ENTRY: u8 = 1;
    pub const RETURN: u8 = 2;
    pub const TAIL_CALL: u8 = 4;
    /// A goroutine panics or exits, which may end its calls without a return.
    pub const UNWINDS: u8 = 8;

    /// `off_cpu` is not valid.
    pub const UNTIMED: u8 = 1;
    /// The counter readings are not valid.
    pub const UNCOUNTED: u8 = 2;
    /// An argument was in a page that is not in memory.
    pub const UNREADABLE: u8 = 4;
    /// A function with a return probe has jumped to this one, and both will return together.
    pub const CHAINED: u8 = 8;

    /// Returns the address of the probe.
    pub const fn site(&self) -> u64 {
        self.goroutine
    }

    /// Returns the return address (or 0) for a function's entry, and the stack pointer for a span.
    pub const fn frame(&self) -> u64 {
        self.goid
    }

    /// For a function's exit, returns the time of its entry if the eBPF program was still buffering
    /// that entry.
    pub const fn held_since(&self) -> Option<u64> {
        if self.goid == 0 { None } else { Some(self.goid) }
    }
}

/// Some of a thread's entries or returns were lost. This record precedes the next one that is not
/// lost.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CallsLost {
    pub ts: u64,
    pub kind: u8,
    pub _pad: [u8; 3],
    pub key: ThreadKey,
    /// The highest stack pointer among the lost records. Calls above it are not affected.
    pub highest_sp: u64,
}
