//! The thresholds and tests that all kinds of stall share.

use std::ops::Range;

use crate::Selection;
use tracer_format::schema::Nanos;

/// The minimum duration of a stall. Any machine delays any thread for less than this now and then.
pub const MIN_STALL: Nanos = 100_000_000;
/// A stall takes this many times the 90th percentile of its kind.
pub const UNUSUAL_FACTOR: Nanos = 5;
/// A baseline needs this many observations.
pub const MIN_HISTORY: u64 = 10;
/// Baselines are learned from this much of the trace on each side of the time in question.
pub const BASELINE_MARGIN: Nanos = 10_000_000_000;
/// The number of the longest waits, runs or calls that are kept of each kind.
pub const MAX_PER_KIND: usize = 4;

/// Returns whether the task's stalls count. Those of kernel threads never do, and the recorder's do
/// only if a filter chose it.
pub fn is_victim(selection: &Selection, task: usize) -> bool {
    let task = &selection.tasks.all()[task];
    let was_asked_for = task.chosen && !selection.filter.is_empty();
    !task.kernel_thread && (was_asked_for || !task.recorder)
}

pub fn is_chosen(selection: &Selection, task: usize) -> bool {
    selection.tasks.all()[task].chosen && is_victim(selection, task)
}

pub fn overlap(one: &Range<Nanos>, other: &Range<Nanos>) -> Nanos {
    one.end.min(other.end).saturating_sub(one.start.max(other.start)).max(0)
}

/// Adds `item` to `kept`, which holds the longest few with the longest first.
pub fn keep_longest<T>(kept: &mut Vec<T>, item: T, dur: impl Fn(&T) -> Nanos) {
    kept.insert(kept.partition_point(|other| dur(other) >= dur(&item)), item);
    kept.truncate(MAX_PER_KIND);
}
