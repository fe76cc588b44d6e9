//! What the model remembers between records: threads, processes, CPUs, and their open runs, waits
//! and calls.
//!
//! The [`Registry`] finds a [`Thread`] or a [`Process`] by the key in a record. The modules that
//! handle records update them, and the methods that end an activity append its row. Nothing here
//! knows the `Model`, or asks the `Host`.

mod activity;
mod address_space;
mod awaited;
mod blocked;
mod calls;
mod cpus;
mod names;
mod process;
mod registry;
mod runnable;
mod sleeps;
mod stall;
mod taken;
mod task_rows;
mod thread;

pub use activity::{Activity, Resumed, ScannedWait, Waiting, Woken};
pub use address_space::{AddressSpace, Mapping};
pub use awaited::Awaited;
pub use blocked::Blocked;
pub use calls::{
    Clocks, OpenCall, Presence, ProcessCalls, RecentWaits, StackInterval, ThreadCalls, is_function,
    is_in_kernel,
};
pub use cpus::Cpus;
pub use names::Names;
pub use process::{
    CgroupMove, Launch, MaskedTitle, OngoingExec, Process, ProcessRuntime, ProcessTitle, Unsettled,
};
pub use registry::Registry;
pub use runnable::{Queueing, ThrottledTime};
pub use sleeps::Sleeps;
pub use stall::{Limit, MAJOR_FAULT};
pub use taken::MIN_STRETCH;
pub use thread::{Description, PendingExit, Thread};
