//! The time that one victim lost to one culprit or cause.

use serde::Serialize;

use super::groups::BlameGroup;
use tracer_format::schema::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Default, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Neighbor,
    Throttled,
    /// The victim's other threads had the CPU.
    Own,
    Idle,
    #[default]
    Unknown,
}

pub struct Charge<'a> {
    /// The victim's index in `Neighbors::victims`.
    pub victim: usize,
    pub cause: Cause,
    /// The neighbor, or the victim itself. It is `None` for the other causes, and for the sum of
    /// the neighbors that are too many to name.
    pub culprit: Option<BlameGroup<'a>>,
    pub dur: Nanos,
    /// The number of times that the culprit had the CPU just before the victim got it.
    pub handovers: u64,
}

impl Charge<'_> {
    /// Returns whether the time is charged to tasks, named or not.
    pub fn blames_tasks(&self) -> bool {
        matches!(self.cause, Cause::Neighbor | Cause::Own)
    }
}
