//! Finds what was unusual in a stretch of time, across the scope.
//!
//! No system call tells a stalled thread from an idle one: a server waits for work and for its
//! database in the same `recv`. So each thread is measured against its own habits, which are learned
//! in the same reading of the trace.

mod calls;
mod habits;
mod histogram;
mod idleness;
mod ranking;
mod shortage;
#[cfg(test)]
mod tests;
mod verdicts;

use std::ops::Range;

use anyhow::Result;
pub use ranking::MAX_OF_A_PROCESS;
pub use shortage::Resource;

use self::habits::Habits;
use self::idleness::Idleness;
use self::shortage::Shortages;
use super::explain::{Blocked, Subject};
use super::retries::Sites;
use super::{Places, Primitive, Selection};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Name, Nanos, Wait, WaitReason};

/// Any machine holds any thread up for less than this now and then.
pub const MIN_STALL: Nanos = 100_000_000;
/// A stall takes this many times as long as nine in ten of its kind stay under.
const UNUSUAL: Nanos = 5;
/// A thread has a habit of what it has done this often.
const MIN_HISTORY: u64 = 10;
/// Habits are learned from this much of the trace on each side.
const BASELINE: Nanos = 10_000_000_000;
/// How many of the longest are kept of each kind.
const MAX_OF_A_KIND: usize = 4;

pub struct Stall {
    pub subject: Subject,
    pub kind: Kind,
    /// It went on when the trace ended.
    pub unfinished: bool,
    /// It began before the trace too, so it is no news at any time in it.
    pub throughout: bool,
    /// The thread that ended it, or that did not answer.
    peer: Option<usize>,
    /// Its thread never idles, so it is always short of something, and is often the cause itself.
    batch: bool,
}

/// `usual` is what nine in ten of the others stay under, or `None` if there were too few to say.
pub enum Kind {
    /// By a signal, a debugger or the freezer.
    Stopped,
    Call {
        usual: Option<Nanos>,
    },
    Wait {
        blocked: Blocked,
        place: Option<Name>,
        primitive: Option<Primitive>,
        usual: Option<Nanos>,
    },
    /// It ran without blocking.
    Busy {
        usual: Nanos,
    },
    /// It did not get back to listening for work. `all` counts the workers, if none of them did.
    Occupied {
        usual: Nanos,
        all: Option<usize>,
    },
    /// The `threads` of one name lost this time together, in the `stretch` that holds the subject's.
    Shortage {
        resource: Resource,
        lost: Nanos,
        stretch: Nanos,
        threads: usize,
    },
}

impl Kind {
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::Call { .. } => "call",
            Self::Wait { .. } => "wait",
            Self::Busy { .. } => "busy",
            Self::Occupied { .. } => "occupied",
            Self::Shortage { resource: Resource::Cpu, .. } => "cpu",
            Self::Shortage { resource: Resource::Disk, .. } => "disk",
            Self::Shortage { resource: Resource::Memory, .. } => "page_faults",
            Self::Shortage { resource: Resource::Lock(_), .. } => "lock",
        }
    }
}

#[derive(Default)]
pub struct Stalls {
    /// The one that tells most comes first. Of tasks that were not chosen, there are only those at its time.
    pub found: Vec<Stall>,
    /// The longest unusual wait at a place where its thread also waits for work.
    pub pause: Option<Stall>,
    /// How many chosen threads there were, and how many of them never ran.
    pub threads: usize,
    pub silent: usize,
    /// How much of the time lies in gaps.
    pub unseen: Nanos,
    /// Those that a [`Resource::Lock`] is one of.
    pub places: Places,
}

/// Those of the chosen tasks that touch `time`.
pub fn stalls(selection: &Selection, time: Range<Nanos>) -> Result<Stalls> {
    let Selection { trace, tasks, window, .. } = selection;
    let baseline = time.start.saturating_sub(BASELINE).max(window.trace.start)
        ..time.end.saturating_add(BASELINE).min(window.trace.end);
    let (places, sites) = (Places::read(trace)?, Sites::read(trace)?);
    let blind = Intervals::union(selection.sched_gap_ranges()?);
    let mut habits = Habits::new(selection, &places, &sites, &blind, time.clone());
    let mut shortages = Shortages::new(selection, time.clone());
    for wait in trace.rows::<Wait>(Some(baseline.clone())) {
        let wait = wait?;
        if wait.ts >= baseline.end || wait.ts.saturating_add(wait.dur) < baseline.start {
            continue;
        }
        let task = tasks.position(wait.task_id)?;
        let ran = habits.add(task, &wait)?;
        if is_victim(selection, task) {
            let holder = wait.prev_task_id.map(|id| tasks.position(id)).transpose()?;
            shortages.add(task, &wait, ran, holder, &places);
        }
    }
    let habits = habits.finish(baseline.end)?;
    let idleness = Idleness::new(selection, &places, &habits);
    let mut stalls = verdicts::judge(selection, &places, &habits, &idleness);
    stalls.found.extend(shortages.found(&idleness, &window.trace));
    stalls.found.iter_mut().for_each(|stall| {
        stall.batch = stall.is_for_a_resource() && shortages.never_idles(stall.subject.task)
    });
    stalls.found.extend(calls::stalls(selection, &time, baseline)?);
    ranking::rank(selection, &idleness, &mut stalls.found);
    Ok(Stalls { places, unseen: blind.cover(time.start, time.end), ..stalls })
}

fn is_victim(selection: &Selection, task: usize) -> bool {
    let task = &selection.tasks.all()[task];
    let was_asked_for = task.chosen && !selection.filter.is_empty();
    !task.kernel_thread && (was_asked_for || !task.recorder)
}

fn is_chosen(selection: &Selection, task: usize) -> bool {
    selection.tasks.all()[task].chosen && is_victim(selection, task)
}

fn overlap(one: &Range<Nanos>, other: &Range<Nanos>) -> Nanos {
    one.end.min(other.end).saturating_sub(one.start.max(other.start)).max(0)
}

/// Keeps the longest few, with the longest first.
fn keep<T>(kept: &mut Vec<T>, item: T, dur: impl Fn(&T) -> Nanos) {
    kept.insert(kept.partition_point(|other| dur(other) >= dur(&item)), item);
    kept.truncate(MAX_OF_A_KIND);
}

impl Stall {
    fn new(task: usize, time: Range<Nanos>, kind: Kind) -> Self {
        let subject = Subject { time, task, call: None };
        Self { subject, kind, unfinished: false, throughout: false, peer: None, batch: false }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        overlap(&self.subject.time, &other.subject.time) > 0
    }

    fn is_for_a_resource(&self) -> bool {
        match &self.kind {
            Kind::Wait { blocked, .. } => {
                blocked.reason == Some(WaitReason::Disk) || blocked.is_writing()
            }
            Kind::Shortage { resource, .. } => matches!(resource, Resource::Cpu | Resource::Disk),
            _ => false,
        }
    }
}
