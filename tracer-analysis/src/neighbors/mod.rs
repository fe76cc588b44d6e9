//! Finds who kept whom waiting for a CPU.
//!
//! A *victim* is a group of tasks that was runnable and not running, and a *culprit* is a group that
//! had the CPU meanwhile. Every nanosecond for which a victim was runnable is charged exactly once,
//! and to a culprit only where the trace shows who had the CPU.
//!
//! `sweep` goes through the waits in the order in which they end, while `timeline` remembers the
//! recent runs of each CPU. `queue` works out which run queue a wait was spent in, and `run_sums`
//! adds up long waits quickly. `blame` turns the totals into victims and charges, and `view` makes
//! serializable rows of them. `disks` asks the same of disks. Nothing here knows how they are printed.

mod blame;
mod cgroups;
mod charge;
mod coverage;
mod disks;
mod groups;
mod holder;
mod migrations;
mod occupancy;
mod queue;
mod run_sums;
#[cfg(test)]
mod run_sums_tests;
#[cfg(test)]
mod simulation;
mod sweep;
#[cfg(test)]
mod tests;
mod timeline;
mod victim;
mod view;

pub use self::blame::{Caveat, Neighbors, neighbors};
pub(crate) use self::cgroups::ThrottledCgroups;
pub use self::charge::{Cause, Charge};
pub(crate) use self::coverage::Coverage;
pub use self::disks::{
    DISK_CLASSES, DiskCharge, DiskCulprit, DiskNeighbors, DiskVictim, disk_neighbors,
};
pub use self::groups::{BlameGroup, Unit};
pub(crate) use self::holder::Holder;
pub use self::holder::NoCulprit;
pub(crate) use self::migrations::QueuePath;
pub(crate) use self::occupancy::occupancy;
pub(crate) use self::queue::RunnableSpan;
pub use self::run_sums::MAX_CULPRITS;
pub(crate) use self::timeline::{CpuSlice, Timeline};
pub use self::victim::Victim;
pub use self::view::{CLASSES, ChargeRow, NeighborsView, Question, Threshold, view};
