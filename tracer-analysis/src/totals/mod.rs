//! Sums the rows of a selection: CPU time, waits, samples, counters, calls, requests, marks and
//! processes.
//!
//! Each file streams the tables that it needs, and returns totals by task, group or function. These
//! are the building blocks of `report`, `diff` and the charts. They refer to the selection's tasks,
//! and must not know how a result is limited, serialized or printed.

mod binaries;
mod calls;
mod counters;
mod distribution;
mod functions;
mod lower_bounds;
mod marks;
mod queueing;
mod quotas;
pub(crate) mod requests;
mod titles;
mod tree;
mod usage;
mod waits;

pub(crate) use self::binaries::{Binaries, BinaryStacks, StackCounts, binaries};
pub(crate) use self::calls::{CallStats, SlowCall, calls, count_calls};
pub(crate) use self::counters::{Counts, EventTotals, Ratio};
pub(crate) use self::distribution::{Distribution, Distributions};
pub use self::functions::{FunctionCost, UNNAMED, functions_by};
pub(crate) use self::functions::{UnnamedFrames, functions};
pub(crate) use self::marks::marks;
pub(crate) use self::queueing::queueing;
pub use self::quotas::Quota;
pub(crate) use self::quotas::{QuotaLimits, owner};
pub use self::titles::Title;
pub(crate) use self::titles::{process_titles, titles};
pub(crate) use self::tree::{TreeNode, tree};
pub use self::usage::{Usage, UsageByTask};
pub(crate) use self::waits::{Detail, WaitGroup, by_reason, waits};
