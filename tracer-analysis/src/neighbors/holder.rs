//! Who or what kept a runnable thread off a CPU.

use serde::Serialize;

/// The reason why some runnable time has no culprit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NoCulprit {
    /// A task outside the scope may have had the CPU.
    Scope,
    /// Switches were lost.
    Gap,
    /// The trace does not show which CPU's run queue the victim was in.
    Moved,
    /// The trace does not show which part of the wait was throttled.
    Throttling,
    /// The wait spanned more runs than the timeline can remember.
    Forgotten,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    /// A group of tasks, by its id in `BlameGroups`.
    Group(u32),
    /// Neighbors that are too many and too small to name.
    Others,
    Throttled,
    Idle,
    Unknown(NoCulprit),
}
