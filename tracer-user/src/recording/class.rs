//! The names of the classes on the command line.

use tracer_format::schema::{Classes, OptionalClass};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Class {
    Sched,
    Samples,
    WaitStacks,
    Counters,
    Calls,
    Requests,
    Async,
    Disk,
    Lifecycle,
}

impl Class {
    /// Returns `None` for `lifecycle`, which is always on.
    pub fn as_optional(self) -> Option<OptionalClass> {
        OptionalClass::ALL.get(self as usize).copied()
    }

    pub fn optional(list: &[Self]) -> Classes {
        list.iter().filter_map(|class| class.as_optional()).collect()
    }
}
