//! Decides what a timeline shows, whatever its format.
//!
//! [`draw`] reads one table after another and passes each row to a [`Sink`] as an event on a
//! [`Track`] (`events`). `sched` does that for runs and waits, `requests` for requests,
//! `async_tasks` for their runs and waits, and `tables` for the other tables.
//! `threads` gives each thread a unique tid, and `subtracks` separates slices that would overlap.
//!
//! This module knows no file format. Each format implements [`Sink`].

mod async_tasks;
mod events;
mod requests;
mod sched;
mod subtracks;
mod tables;
mod threads;

use anyhow::Result;

pub use self::events::{Event, Flow, SchedSlice, Sink, Track, Value, Wakeup};
pub use self::threads::{ExportedThread, ExportedThreads, FIRST_UNUSED_ID};
use super::source::Source;

/// Returns the number of async tasks' waits that are left out, since too many tasks lived at once.
pub fn draw(source: &Source, threads: &ExportedThreads, sink: &mut impl Sink) -> Result<u64> {
    tables::gaps(source, sink)?;
    tables::throttles(source, sink)?;
    sched::waits(source, threads, sink)?;
    sched::runs(source, threads, sink)?;
    tables::calls(source, threads, sink)?;
    requests::requests(source, threads, sink)?;
    tables::marks(source, threads, sink)?;
    tables::events(source, threads, sink)?;
    tables::counters(source, threads, sink)?;
    async_tasks::draw(source, threads, sink)
}
