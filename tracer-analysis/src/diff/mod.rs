//! Finds what changed between two traces, and which differences are noise.
//!
//! [`diff`] reads each trace into a `side`, lines the two up in `pairs`, and `compare`s each pair to
//! give a [`Row`] with a verdict. From the rows, `headline` finds what accounts for the change of the
//! metric and `gate` decides whether that is above a limit, while `caveats` lists how the recordings
//! themselves differ. This module knows nothing of sentences, tables or exit codes. `docs/diff.md`
//! has the method.

mod calls;
mod caveats;
mod command;
mod compare;
mod gate;
mod headline;
mod metric;
mod pairs;
mod path;
mod percentiles;
mod requests;
mod result;
mod row;
mod side;
#[cfg(test)]
mod simulation;
mod statistics;

pub use self::caveats::{Aspect, Caveat, NoRows};
pub use self::command::Ending;
pub use self::gate::Gate;
pub use self::headline::{Cause, Change, PathPart};
pub use self::metric::MissingMetric;
pub use self::result::{Diff, Input, NoTasks, Question, diff};
pub use self::row::{
    Both, Doubt, FlatRow, Kind, Measure, RUNQ, Row, RowKey, STOPPED, THROTTLED, UNKNOWN, Verdict,
};
