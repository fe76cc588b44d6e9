//! Finds what was unusual in a time range, across all recorded threads.
//!
//! No system call tells a stalled thread from an idle one: a server waits for work and for its
//! database in the same `recv`. So each thread is measured against its own baseline, which is its
//! usual behaviour around that time.
//!
//! One pass over the waits feeds `learn`, which builds the baselines, and `pressure`, which sums
//! short waits. Then `idleness` finds where each thread idles, `classify` decides which long waits
//! and runs were stalls, `calls` adds slow probed calls, `async_tasks` adds those of goroutines and
//! the like, and `ranking` puts them all in order.
//! `requests` is a search of its own, since a slow request comes before any of those. This
//! module never follows a critical path, so it knows that a thread stalled but not why.

mod async_tasks;
mod baseline;
mod calls;
mod classify;
mod criteria;
mod histogram;
mod idleness;
mod learn;
mod pressure;
mod ranking;
mod requests;
mod stall;
#[cfg(test)]
mod tests;

use std::ops::Range;

use anyhow::Result;

pub use self::async_tasks::{TaskStall, TaskStallKind};
use self::criteria::is_victim;
pub(crate) use self::criteria::{BASELINE_MARGIN, MIN_STALL};
use self::idleness::Idleness;
use self::learn::BaselineBuilder;
use self::pressure::PressureFinder;
pub use self::ranking::MAX_PER_PROCESS;
pub(crate) use self::requests::{SlowestRequest, slowest_requests};
pub use self::stall::{Kind, Resource, Stall, Stalls};
use crate::Selection;
use crate::stack_index::StackIndex;
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Nanos, Wait};

/// Finds the stalls of the chosen tasks that overlap `time`.
pub(crate) fn stalls(
    selection: &Selection,
    stacks: &StackIndex,
    time: Range<Nanos>,
) -> Result<Stalls> {
    let (Selection { trace, tasks, window, .. }, StackIndex { places, sites }) =
        (selection, stacks);
    let around = time.start.saturating_sub(BASELINE_MARGIN).max(window.trace.start)
        ..time.end.saturating_add(BASELINE_MARGIN).min(window.trace.end);
    let gaps = Intervals::union(selection.sched_gap_ranges()?);
    let mut builder = BaselineBuilder::new(selection, places, sites, &gaps, time.clone());
    let mut pressure = PressureFinder::new(selection, time.clone());
    for wait in trace.rows::<Wait>(Some(around.clone())) {
        let wait = wait?;
        if wait.ts >= around.end || wait.ts.saturating_add(wait.dur) < around.start {
            continue;
        }
        let task = tasks.position(wait.task_id)?;
        let ran = builder.add(task, &wait)?;
        if is_victim(selection, task) {
            let holder = wait.prev_task_id.map(|id| tasks.position(id)).transpose()?;
            pressure.add(task, &wait, ran, holder, places);
        }
    }
    let baselines = builder.finish(around.end)?;
    let idleness = Idleness::new(selection, places, &baselines);
    let mut stalls = classify::classify(selection, places, &baselines, &idleness);
    stalls.found.extend(pressure.found(&idleness, &window.trace));
    stalls.found.iter_mut().for_each(|stall| {
        stall.batch = stall.is_for_a_resource() && pressure.never_idles(stall.subject.task)
    });
    async_tasks::add_to(&mut stalls, selection, stacks, &time, around.clone())?;
    stalls.found.extend(calls::stalls(selection, &time, around)?);
    ranking::rank(selection, &idleness, &mut stalls.found);
    Ok(Stalls { gap_dur: gaps.cover(time.start, time.end), ..stalls })
}
