//! A call whose end has not been seen yet.

use std::ops::Range;

use tracer_common::probes::pairing;
use tracer_format::schema::{AsyncId, Ended, Nanos, TaskId};

use crate::records::{self, Reading};

/// With more calls than this open on one stack or in one list of spans, the oldest end as
/// `unknown`.
pub const MAX_OPEN: usize = 1 << 16;

#[derive(Clone)]
pub struct OpenCall {
    pub function: u16,
    /// The value that pairs the entry with its exit: a stack pointer or a span's id.
    pub position: u64,
    pub ts: Nanos,
    pub task: TaskId,
    pub goroutine: Option<i64>,
    pub async_id: Option<AsyncId>,
    pub depth: Option<i32>,
    pub args: Option<Vec<i64>>,
    pub text_args: Option<Vec<String>>,
    /// The call has had its thread to itself. Otherwise the thread's clocks do not measure it.
    pub own_thread: bool,
    pub clocks: Option<Clocks>,
    /// How many records of goroutines and spans the process had lost when the call began.
    pub losses: u32,
    /// How the entry's record says that the call is to be matched with its exit.
    pub pairing: u8,
    /// The address of the probe at the entry, or 0 for an inferred call.
    pub site: u64,
    /// For a function its return address, and for a span the stack pointer at its beginning.
    pub frame: u64,
    /// The time up to which the call is known to have lasted.
    pub seen_until: Nanos,
    pub presence: Presence,
}

/// What the latest stack of its thread has shown about a call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Unchecked,
    Seen,
    /// The thread has begun another span of that name, so no later stack is sure to be this span's.
    Superseded,
    /// The call was not on the stack: it was left, or it belongs to a coroutine that is not
    /// running.
    Missed,
}

impl OpenCall {
    /// Returns a call whose entry was not seen, but which was on its thread's stack during `time`.
    pub fn inferred(function: u16, position: u64, time: Range<Nanos>, task: TaskId) -> Self {
        Self {
            function,
            position,
            ts: time.start,
            task,
            goroutine: None,
            async_id: None,
            depth: None,
            args: None,
            text_args: None,
            own_thread: true,
            clocks: None,
            losses: 0,
            pairing: pairing::STACK,
            site: 0,
            frame: 0,
            seen_until: time.end,
            presence: Presence::Seen,
        }
    }
}

/// A callback for calls that turn out to be over, although their exits were not seen.
pub type Unfinished<'a> = dyn FnMut(OpenCall, Ended) + 'a;

/// A thread's off-CPU time and counters at a call's entry. Each comes with the number of switches
/// that it has missed, and can be subtracted from the exit's only if that number is the same.
#[derive(Clone)]
pub struct Clocks {
    off_cpu: u64,
    unseen_switches: u32,
    counts: Option<Box<[Reading]>>,
    uncounted_switches: u32,
}

impl Clocks {
    pub fn at_entry(entry: &records::Call, readings: &[Reading]) -> Option<Self> {
        (entry.flags & records::Call::UNTIMED == 0).then(|| Self {
            off_cpu: entry.off_cpu,
            unseen_switches: entry.unseen_switches,
            counts: (entry.flags & records::Call::UNCOUNTED == 0).then(|| readings.into()),
            uncounted_switches: entry.uncounted_switches,
        })
    }

    pub fn off_cpu_until(&self, exit: &records::Call) -> Option<Nanos> {
        (exit.flags & records::Call::UNTIMED == 0 && exit.unseen_switches == self.unseen_switches)
            .then(|| exit.off_cpu.wrapping_sub(self.off_cpu) as Nanos)
    }

    /// Returns the counters at the entry, if no switch was missed between it and the `exit`.
    pub fn counts_before(&self, exit: &records::Call) -> Option<&[Reading]> {
        let readings = self.counts.as_ref()?;
        (exit.flags & records::Call::UNCOUNTED == 0
            && exit.uncounted_switches == self.uncounted_switches)
            .then_some(readings)
    }
}

/// Returns whether the record comes from a function's probe, rather than from a static probe.
pub fn is_function(record: &records::Call) -> bool {
    matches!(record.pairing, pairing::STACK | pairing::GOROUTINE) || is_in_kernel(record.pairing)
}

/// Returns whether a call with this pairing is of a system call or a kernel function.
pub fn is_in_kernel(paired_by: u8) -> bool {
    matches!(paired_by, pairing::SYSCALL | pairing::KERNEL)
}
