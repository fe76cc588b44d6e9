//! How a lost row counts in a gap, where that is not one record of its table's class.

use super::{Call, CallCounter, Event, Gap, Mark, Run, Wait};
use crate::schema::Class;

/// A switch is counted once, with the run that it ends.
pub fn run(run: &Run) -> (Class, u64) {
    (Class::Sched, run.end_state.is_switch().into())
}

pub fn wait(_: &Wait) -> (Class, u64) {
    (Class::Sched, 0)
}

/// A call is one record at its entry and one at its return.
pub fn call(_: &Call) -> (Class, u64) {
    (Class::Calls, 2)
}

/// The counts travel in their call's records.
pub fn call_counter(_: &CallCounter) -> (Class, u64) {
    (Class::Calls, 0)
}

/// A mark with a task is a static probe's hit. Any other is a note, which is always recorded.
pub fn mark(mark: &Mark) -> (Class, u64) {
    (if mark.task_id.is_some() { Class::Calls } else { Class::Lifecycle }, 1)
}

/// A tracepoint is recorded with the other probes.
pub fn event(event: &Event) -> (Class, u64) {
    (if event.is_tracepoint() { Class::Calls } else { Class::Events }, 1)
}

/// A gap stands for the records that were lost before it.
pub fn gap(gap: &Gap) -> (Class, u64) {
    (gap.class, gap.lost.unwrap_or(0) as u64)
}
