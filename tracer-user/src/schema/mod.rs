//! The tables of a trace, declared once, as plain rows. Knows neither the kernel nor Parquet.

mod declare;
mod tables;
mod values;

pub use tables::*;
pub use values::*;

/// A time on the host's `CLOCK_MONOTONIC`, or a duration, in nanoseconds.
pub type Nanos = i64;

/// A string that many rows share.
pub type Name = std::sync::Arc<str>;
