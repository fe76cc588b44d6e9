//! The tables of a trace, declared once, as plain rows. Knows neither the kernel nor Parquet.

mod cells;
mod classes;
mod clip;
mod declare;
mod ids;
mod incident;
mod info;
mod marks;
mod meaning;
mod tables;
mod values;
mod whole;

pub use cells::{Cells, Cursor, Value};
pub use classes::{Classes, Switchable};
pub use clip::{Clip, clip_all};
pub use ids::{IdSet, Referenced};
pub use incident::{Incident, Trigger};
pub use info::*;
pub use tables::*;
pub use values::*;
pub use whole::{OpenCall, OpenWait, WholeWait};

/// A time on the host's `CLOCK_MONOTONIC`, or a duration, in nanoseconds.
pub type Nanos = i64;

/// No nullable column holds more, since readers that keep those as doubles would round.
pub const MAX_EXACT: u64 = 1 << 53;

/// A string that many rows share.
pub type Name = std::sync::Arc<str>;
