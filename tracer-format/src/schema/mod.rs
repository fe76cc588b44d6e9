//! The tables of a trace, as plain rows.
//!
//! `tables` declares each table once: its columns, its foreign keys, its class and its time rule.
//! The Parquet schema, the views, the reference page, slicing, loss counts and `tracer check` all
//! derive from that. Nothing here knows the kernel or Parquet.

mod any_table;
mod async_id;
mod cells;
mod classes;
mod derived;
mod events;
mod id_sets;
mod incident;
mod info;
mod keys;
mod kind;
mod marks;
mod open_tables;
mod rows;
mod syscall;
mod tables;
#[cfg(test)]
mod tests;
mod words;

pub use any_table::{Loss, clip_all};
pub use async_id::AsyncId;
pub use cells::{Cells, Cursor, Value};
pub use classes::{Classes, OptionalClass};
pub use events::{OomKillFields, RetransmitCause, RetransmitFields, Sender, Shortage};
pub use id_sets::{IdSet, Referenced};
pub use incident::{Incident, Trigger};
pub use info::*;
pub use keys::*;
pub use kind::*;
pub use open_tables::{AsyncOpenWait, OpenCall, OpenRequest, OpenWait, WholeWait};
pub use syscall::Syscall;
pub use tables::*;
pub use words::*;

/// A time on the host's `CLOCK_MONOTONIC`, or a duration, in nanoseconds.
pub type Nanos = i64;

/// Converts a duration. One of more than 292 years is cut to that.
pub fn nanos(duration: std::time::Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

/// The largest value of a nullable column. pandas keeps such columns as doubles, which would round a larger one.
pub const MAX_EXACT: u64 = 1 << 53;

/// A string that many rows share.
pub type Name = std::sync::Arc<str>;
