//! The flight recorder: keeps recent rows in memory, and turns them into an *incident* (a trace of
//! the last moments) when a trigger fires.
//!
//! Rows go into the `pool`, and are checked against the `rule`s; `hangs` checks what is still open.
//! A match is a trigger, for which the `schedule` picks the time when its incident ends. `incident`
//! then gathers the rows from the pool.
//!
//! This module has no clock and does no I/O: `record::outputs` drives it and writes the files.

mod hangs;
mod incident;
mod pool;
mod rule;
mod schedule;

pub use hangs::{Hangs, OpenQuery};
pub use incident::IncidentContents;
pub use pool::Pool;
pub use rule::{Condition, Rule, Rules};
pub use schedule::{PendingIncident, Schedule};
