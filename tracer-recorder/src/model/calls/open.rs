//! A call whose end has not been seen yet.

use std::ops::Range;

use tracer_common::probes::pairing;

use crate::records::{self, Reading};
use tracer_format::schema::{Ended, Nanos, TaskId};

/// With more calls than this open in one place, the oldest end as `unknown`.
pub const MAX_OPEN: usize = 1 << 16;

#[derive(Clone)]
pub struct OpenCall {
    pub function: u16,
    /// As in its records.
    pub position: u64,
    pub ts: Nanos,
    pub task: TaskId,
    pub goroutine: Option<i64>,
    pub depth: Option<i32>,
    pub args: Option<Vec<i64>>,
    /// Otherwise the thread's clocks do not measure it.
    pub own_thread: bool,
    pub clocks: Option<Clocks>,
    /// How many records of goroutines and spans its process had lost.
    pub losses: u32,
    /// These three are as in its entry's record.
    pub pairing: u8,
    pub site: u64,
    pub frame: u64,
    /// It is known to have lasted until then.
    pub seen_until: Nanos,
    pub presence: Presence,
}

/// What the latest evidence says of a call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Unchecked,
    Seen,
    /// Its thread has begun another span of that name, so no later stack is sure to be its own.
    Superseded,
    /// It was left, or is a coroutine's that does not run.
    Missed,
}

impl OpenCall {
    /// One whose entry was not seen, and that was on its thread's stack for that `time`.
    pub fn found(function: u16, position: u64, time: Range<Nanos>, task: TaskId) -> Self {
        Self {
            function,
            position,
            ts: time.start,
            task,
            goroutine: None,
            depth: None,
            args: None,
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

/// Told of calls that turn out to be over, though their exits were not seen.
pub type Unfinished<'a> = dyn FnMut(OpenCall, Ended) + 'a;

/// Each reading comes with the number of times that it has missed something.
#[derive(Clone)]
pub struct Clocks {
    off_cpu: (u64, u32),
    counts: Option<(Box<[Reading]>, u32)>,
}

impl Clocks {
    pub fn at_entry(entry: &records::Call, readings: &[Reading]) -> Option<Self> {
        (entry.flags & records::Call::UNTIMED == 0).then(|| Self {
            off_cpu: (entry.off_cpu, entry.unseen_switches),
            counts: (entry.flags & records::Call::UNCOUNTED == 0)
                .then(|| (readings.into(), entry.uncounted_switches)),
        })
    }

    pub fn off_cpu_until(&self, exit: &records::Call) -> Option<Nanos> {
        let (waited, missed) = self.off_cpu;
        (exit.flags & records::Call::UNTIMED == 0 && exit.unseen_switches == missed)
            .then(|| exit.off_cpu.wrapping_sub(waited) as Nanos)
    }

    /// The readings at the entry, if those at the `exit` follow on from them.
    pub fn counts_before(&self, exit: &records::Call) -> Option<&[Reading]> {
        let (readings, missed) = self.counts.as_ref()?;
        (exit.flags & records::Call::UNCOUNTED == 0 && exit.uncounted_switches == *missed)
            .then_some(readings)
    }
}
