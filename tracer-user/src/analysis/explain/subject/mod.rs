//! What is to be explained: a call, a thread's stretch, a moment or the launched command.

mod calls;
mod threads;

use std::ops::Range;

use anyhow::Result;
pub use calls::Comparison;

use crate::analysis::Selection;
use crate::schema::{Call, Nanos};

#[derive(Clone)]
pub struct Subject {
    pub time: Range<Nanos>,
    /// The position of the task that the path ends in.
    pub task: usize,
    pub call: Option<Call>,
}

impl Subject {
    /// The longest call under way at `instant`, or else `around` it; failing those, the thread that
    /// was held up most.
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
        Self::most_held_up(selection, around)
    }

    pub fn dur(&self) -> Nanos {
        self.time.end.saturating_sub(self.time.start)
    }
}
