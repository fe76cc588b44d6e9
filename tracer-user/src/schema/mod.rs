//! The tables of a trace, declared once, as plain rows. Knows neither the kernel nor Parquet.

mod cells;
mod clip;
mod declare;
mod ids;
mod info;
mod tables;
mod values;
mod whole;

pub use cells::{Cells, Cursor, Value};
pub use clip::{Clip, clip_all};
pub use ids::{IdSet, Referenced};
pub use info::*;
pub use tables::*;
pub use values::*;
pub use whole::WholeWait;

/// A time on the host's `CLOCK_MONOTONIC`, or a duration, in nanoseconds.
pub type Nanos = i64;

/// A string that many rows share.
pub type Name = std::sync::Arc<str>;
