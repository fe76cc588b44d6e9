//! Handles the scheduler's records, and makes the rows of `runs`, `waits` and `throttles`.
//!
//! `switches` is the hot path: it moves threads between runs and waits. `migrations`, `throttles`
//! and `freezer` add to a wait while it is open, `taken` adds to a run, and `recovery` repairs a
//! thread's state after lost switches. This module knows threads only by key; who they are belongs to `tasks`.

mod freezer;
mod migrations;
mod recovery;
mod switches;
mod taken;
mod throttles;

pub use throttles::Throttles;
