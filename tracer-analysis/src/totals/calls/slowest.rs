//! Keeps the few slowest calls of a function.

use crate::Task;
use tracer_format::schema::{CallId, Nanos};

/// The number of slowest calls that are kept for each function.
pub const MAX_SLOWEST: usize = 5;

pub struct SlowCall<'a> {
    pub call_id: CallId,
    pub ts: Nanos,
    pub dur: Nanos,
    /// Whether the call's end was not recorded, so that `dur` is only a lower bound.
    pub at_least: bool,
    pub cpu: Option<Nanos>,
    pub task: &'a Task,
}

/// Inserts `call` into `slowest`, which has the slowest first, if it belongs among them.
pub fn keep_if_slow<'a>(slowest: &mut Vec<SlowCall<'a>>, call: SlowCall<'a>) {
    let place = slowest.partition_point(|slow| (slow.dur, slow.call_id) > (call.dur, call.call_id));
    if place < MAX_SLOWEST {
        slowest.truncate(MAX_SLOWEST - 1);
        slowest.insert(place, call);
    }
}
