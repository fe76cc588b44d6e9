//! Reads a trace and answers a question. Never privileged.
//!
//! Each analysis streams the tables that it needs through a [`Selection`], and keeps memory only
//! for tasks, stacks and its own result.

mod ahead;
mod blocked;
mod calls;
pub mod charts;
mod clock;
mod command;
mod containers;
mod counters;
mod critical_path;
mod delay;
pub mod diff;
mod distribution;
pub mod explain;
pub mod export;
mod functions;
mod limits;
mod loss;
mod marks;
mod neighbors;
mod places;
mod queueing;
mod recorder;
mod retries;
#[cfg(test)]
pub mod script;
mod selection;
mod split;
mod stack_index;
pub mod stalls;
mod subject;
mod tasks;
mod throttles;
mod titles;
mod tree;
mod usage;
mod waits;
mod window;

pub use calls::{CallStats, SlowCall, calls, count_calls};
pub use clock::WallClock;
pub use counters::{Counted, Totals};
pub use distribution::Percentiles;
pub use functions::{FunctionCost, UNNAMED, UnnamedFrames, functions, functions_by};
pub use limits::{Limits, Quota};
pub use loss::{Loss, losses};
pub use marks::{MarkCount, marks};
pub use neighbors::{Cause, Charge, MAX_CULPRITS, Neighbors, Party, Unit, Victim, Why, neighbors};
pub use places::Places;
pub use queueing::queueing;
pub use selection::Selection;
pub use split::Split;
pub use tasks::{Filter, Group, Grouping, Task};
pub use titles::{Title, titles};
pub use tree::{TreeNode, tree};
pub use usage::{OffCpu, Usage, UsageByTask};
pub use waits::{Detail, WaitGroup, WaitTotals, by_reason, waits};
pub use window::{Moment, Window};

use tracer_format::schema::Nanos;
pub use tracer_format::text::libraries::Primitive;

/// Sums saturate, since the numbers in a trace can be anything.
fn add(sum: &mut Nanos, more: Nanos) {
    *sum = sum.saturating_add(more);
}

/// The sum is unknown until one of its terms is known.
fn add_known(sum: &mut Option<Nanos>, more: Option<Nanos>) {
    if let Some(more) = more {
        add(sum.get_or_insert(0), more);
    }
}
