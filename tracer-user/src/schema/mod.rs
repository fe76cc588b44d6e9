//! The tables of a trace, declared once, as plain rows. Knows neither the kernel nor Parquet.

mod cells;
mod declare;
mod info;
mod tables;
mod values;

pub use cells::{Cells, Cursor, Value};
pub use info::*;
pub use tables::*;
pub use values::*;

/// A time on the host's `CLOCK_MONOTONIC`, or a duration, in nanoseconds.
pub type Nanos = i64;

/// A string that many rows share.
pub type Name = std::sync::Arc<str>;
