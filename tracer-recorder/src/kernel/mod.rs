//! The recorder's interface to the kernel: eBPF programs, perf events, uprobes, `/proc`, cgroups
//! and the launched command. All of the crate's `unsafe` code is here.
//!
//! A [`Request`] says what to record. [`EventSource`] attaches it through `bpf` and `perf`, and
//! presents the kernel's rings as streams of records. A kernel that cannot record gives a
//! [`Refusal`], and one that only lacks something optional is described by [`Features`]. This
//! module knows nothing of rows or of the trace's files.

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
mod kernel_probes;
mod mapping;
mod perf;
mod pid_namespace;
mod privilege;
pub mod proc;
mod refusal;
mod request;
mod shared;
pub mod signals;
pub mod uprobes;

pub use account::Account;
pub use bpf::RuntimeMap;
pub use event_source::{CgroupLog, CreatedCgroup, EventSource, EventSourceHandle, ScopeAddition};
pub use features::{Features, OptionalFeature};
pub use kernel_probes::{KernelProbes, KernelSpec};
pub use perf::{
    Event, EventList, ListedEvent, Rate, Sampling, catalog, cycles_per_nano, max_samples_per_second,
};
pub use privilege::{check_core, confining_uid, raise_priority};
pub use refusal::Refusal;
pub use request::{ProbeSite, ProbedFile, Probes, Request, Scope, WaitStacks};
pub use uprobes::{HitCounters, HitTotals, TrapCost, Uprobes};
