//! The classes, as people type them.

use crate::schema::{Classes, Switchable};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Class {
    Sched,
    Samples,
    WaitStacks,
    Counters,
    Calls,
    Lifecycle,
}

impl Class {
    /// `None` for the one that is always on.
    pub fn as_switchable(self) -> Option<Switchable> {
        Switchable::ALL.get(self as usize).copied()
    }

    pub fn switchable(list: &[Self]) -> Classes {
        list.iter().filter_map(|class| class.as_switchable()).collect()
    }
}
