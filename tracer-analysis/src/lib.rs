//! Reads a trace and answers a question about it.
//!
//! A caller opens a trace with `tracer-format`, and narrows it to a [`Selection`]: a window of time
//! and some tasks. Data then flows one way:
//!
//! 1. `selection` resolves the window and the filter, and reads the tasks.
//! 2. `totals` sums the selection's rows by task, group or function.
//! 3. [`report`], [`neighbors`], [`explain`] and [`diff`] each answer one command. They return values
//!    that serialize to that command's JSON. [`charts`] and [`export`] prepare data for other viewers.
//! 4. `caveats` lists what is missing from the trace, which a caller should show with any answer.
//!
//! Each analysis streams the tables that it needs, and keeps only tasks, stacks and its own result
//! in memory. The crate needs no privilege, and must not know how a trace was recorded, or about
//! flags and terminals. Nothing depends on the reader's host, except that a time given without a
//! zone is in the reader's zone.

mod blocked;
mod caveats;
pub mod charts;
mod critical_path;
mod delay;
pub mod diff;
mod disks;
mod events;
pub mod explain;
pub mod export;
pub mod locks;
mod long_polls;
pub mod neighbors;
mod parking;
mod places;
mod prefetch;
pub mod report;
mod retries;
#[cfg(test)]
pub mod script;
mod selection;
mod shortage;
mod stack_index;
pub mod stalls;
mod subject;
mod sums;
mod taken;
mod totals;

pub use caveats::{Completion, Loss, Warning, WhyEmpty, losses, warnings};
pub use disks::IoLimit;
pub use selection::{
    Filter, Group, Grouping, InvalidMoment, Moment, OffCpu, Selection, Task, WallClock, Window,
    is_whole_minute, parse_moment,
};
pub use shortage::{Lack, MemoryLimit};
pub use taken::{TakenTime, Taker};
pub use totals::{FunctionCost, Quota, Title, UNNAMED, Usage, UsageByTask, functions_by};

use places::Places;
use selection::{Launched, Split, Tasks, Throttles};
use sums::{add, add_known};
use totals::{QuotaLimits, UnnamedFrames, calls, functions, titles};
use tracer_format::text::libraries::Primitive;
