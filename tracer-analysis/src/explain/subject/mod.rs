//! What is to be explained: a call, a thread's stretch, a moment or the launched command.

mod calls;
mod threads;

use std::ops::Range;

use anyhow::Result;
pub use calls::Comparison;

use crate::Selection;
use tracer_format::schema::{Call, CallId, Incident, Nanos};

#[derive(Clone)]
pub struct Subject {
    pub time: Range<Nanos>,
    /// The position of the task that the path ends in.
    pub task: usize,
    pub call: Option<Call>,
}

impl Subject {
    /// The longest call under way at `instant`, or else `around` it; failing those, the thread that
    /// was held up most. This is for a time at which nothing was unusual.
    pub fn at(
        selection: &Selection,
        instant: Option<Nanos>,
        around: Range<Nanos>,
    ) -> Result<Option<Self>> {
        for time in instant.map(|ts| ts..ts.saturating_add(1)).into_iter().chain([around.clone()]) {
            if let Some(call) = Self::longest_call_in(selection, time)? {
                return Ok(Some(call));
            }
        }
        Self::most_delayed(selection, around)
    }

    /// What triggered an incident, as far as it lies in `time`; for a crash, the
    /// thread's last second. `None` for a snapshot.
    pub fn trigger(
        selection: &Selection,
        incident: &Incident,
        time: Range<Nanos>,
    ) -> Result<Option<Self>> {
        let Some((trigger, tid)) = incident.cause().and_then(|it| Some((it, it.tid?))) else {
            return Ok(None);
        };
        if let Some(id) = trigger.call_id {
            return Self::call(selection, CallId(id)).map(Some);
        }
        let start = if trigger.dur.is_some() {
            trigger.ts
        } else {
            trigger.ts.saturating_sub(1_000_000_000)
        };
        Self::thread(selection, tid, start.max(time.start)..trigger.fired_at.min(time.end))
            .map(Some)
    }

    /// Whether it is a call that was not seen whole, and so took at least this long.
    pub fn is_lower_bound(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.dur.is_none())
    }

    pub fn dur(&self) -> Nanos {
        self.time.end.saturating_sub(self.time.start)
    }
}
