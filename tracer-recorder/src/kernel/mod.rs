//! The only door to the kernel: eBPF programs, perf events, `/proc`, cgroups and the launched
//! command. It hands out records and does not know rows.

#![allow(unsafe_code)]

mod account;
mod bpf;
pub mod cgroups;
pub mod clock;
pub mod command;
mod cpus;
mod features;
pub mod heap;
mod host_name;
mod mapping;
mod perf;
mod privilege;
pub mod proc;
mod request;
pub mod signals;
mod tap;
pub mod uprobes;

pub use account::Account;
pub use features::{Features, OptionalFeature};
pub use perf::{
    Event, EventList, Listed, Rate, Sampling, catalog, cycles_per_nano, max_samples_per_second,
};
pub use privilege::{Refusal, check_core, confining_uid, hurry};
pub use request::{ProbeSite, ProbedFile, Probes, Request, Scope, WaitStacks};
pub use tap::{Addition, EventSource, GroupLog, Handle, NewGroup};
pub use uprobes::{Meter, Totals, TrapCost, Uprobes};
