//! The only door to the kernel: eBPF programs, perf events, `/proc`, cgroups and the launched
//! command. It hands out records and does not know rows.

#![allow(unsafe_code)]

mod account;
mod bpf;
pub mod cgroups;
pub mod clock;
pub mod command;
mod cpus;
mod event_source;
mod features;
pub mod heap;
mod host_name;
mod mapping;
mod perf;
mod privilege;
pub mod proc;
mod request;
pub mod signals;
pub mod uprobes;

pub use account::Account;
pub use event_source::{CgroupLog, CreatedCgroup, EventSource, EventSourceHandle, ScopeAddition};
pub use features::{Features, OptionalFeature};
pub use perf::{
    Event, EventList, ListedEvent, Rate, Sampling, catalog, cycles_per_nano, max_samples_per_second,
};
pub use privilege::{Refusal, check_core, confining_uid, raise_priority};
pub use request::{ProbeSite, ProbedFile, Probes, Request, Scope, WaitStacks};
pub use uprobes::{HitCounters, HitTotals, TrapCost, Uprobes};
