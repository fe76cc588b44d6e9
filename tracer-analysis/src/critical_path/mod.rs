//! Finds the critical path of a subject: at each instant, the thread whose progress it was waiting for.
//!
//! A wait records who ended it, so the path is found backwards in time. `load` reads the runs and
//! waits into a `history`, `walk` goes back through that from waiter to waker, and `annotate` goes
//! forwards along the result to add stacks and the holders of CPUs. Each reversal spills to a
//! temporary file if it is long, so memory does not grow with the path. If the subject is a request,
//! `requests` tells the walk which thread has it and what it waits for. `async_tasks` leads it from
//! a goroutine or the like to its thread, and back.
//!
//! The segments *tile* the subject's time: they cover it with no gap and no overlap. This module
//! knows nothing of how a subject is chosen, or of how segments are summed and printed.

mod activity;
mod annotate;
mod async_tasks;
mod cursor;
mod gil;
mod gil_holders;
mod history;
mod joins;
mod lifetimes;
mod load;
mod path;
mod requests;
mod segment;
mod spill;
mod taken;
#[cfg(test)]
mod tests;
mod wakers;
mod walk;

use anyhow::Result;

pub use self::requests::{Duty, FullPool, Hold, Queue, RequestInfo};
pub use self::segment::{AsyncTask, CpuHolder, Segment, ThreadState, Unknown, Waiter, Woken};
use crate::Selection;
use crate::retries::Sites;
use crate::subject::Subject;

/// Calls `each` with the segments of every subject's path, in order of time. The `subjects` must be
/// in order and must not overlap.
pub fn critical_path<'a>(
    selection: &'a Selection,
    sites: &Sites,
    subjects: &[Subject],
    each: impl FnMut(&Segment<'a>) -> Result<()>,
) -> Result<()> {
    let Some((first, last)) = subjects.first().zip(subjects.last()) else { return Ok(()) };
    let path = walk::walk(selection, sites, subjects)?;
    annotate::annotate(selection, first.time.start..last.time.end, path, each)
}
