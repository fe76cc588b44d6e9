//! The answers of `tracer report`: one function for each view, and the summary.
//!
//! Each function takes a [`Selection`](crate::Selection) and a limit on the number of rows. It sums
//! the trace with `totals`, sorts and limits the result, and returns typed rows. Their serialization
//! is the output of `--format json`, so the names and the order of their fields are promised to
//! scripts. The fields of a nested object are in alphabetical order. A field with `#[serde(skip)]`
//! is there only for text tables. This module must not know about flags, wording or terminals.

mod async_waits;
mod binaries;
mod calls;
mod containers;
mod counters;
mod crashes;
mod disks;
mod events;
mod files;
mod functions;
mod identity;
mod locks;
mod marks;
mod overview;
mod requests;
mod shortages;
mod summary;
mod tree;
mod usage;
mod view;
mod waits;

pub use self::async_waits::{AsyncWaitRow, by_async};
pub use self::binaries::{BinaryRow, Fix, Flaw, StackFlaw, by_binary};
pub use self::calls::{
    Bucket, CallColumns, CallCounters, CallRow, SlowCallRow, UnfinishedCallRow, by_call,
};
pub use self::containers::{
    ContainerColumns, ContainerRow, RunQueue, TopFunction, by_container, by_pod,
};
pub use self::counters::{CommandCounterRow, CounterColumns, CounterRow, Counters, by_counter};
pub use self::crashes::{Crash, crashes};
pub use self::disks::{DiskRow, by_disk};
pub use self::events::{EventRow, Timeouts, by_event, killed_programs, retransmit_timeouts};
pub use self::files::{FileRow, by_file};
pub use self::functions::{FunctionRow, OneClock, by_function};
pub use self::identity::{GroupName, Placement, PodColumns};
pub use self::locks::{HolderStack, LockRow, WaiterStack, by_lock};
pub use self::marks::{MarkRow, by_mark};
pub use self::overview::Overview;
pub use self::requests::{CallerRow, Figures, RequestRow, Requests};
pub use self::shortages::{MemoryDelay, TakenDelay, memory_delays, taken_delays};
pub use self::summary::{Finding, Summary, summary};
pub use self::tree::{TreeRow, by_tree};
pub use self::usage::{CommandRow, ProcessRow, TaskColumns, ThreadRow, by_process, by_thread};
pub use self::view::View;
pub use self::waits::{ReasonRow, WaitRow, by_reason, by_wait};
