//! Perf events: counters, samples, the mappings that sampled addresses belong to, and the events
//! behind uprobes.
//!
//! `event_syntax` parses perf's names into [`Event`]s, with the PMUs that `pmu` finds in sysfs.
//! [`CpuEvents`] opens them on one CPU, `ring` reads what they write, and `translate` turns that
//! into the recorder's own records. This module knows nothing of the scope, which an eBPF filter
//! enforces.

mod catalog;
mod cpu;
mod event;
mod event_syntax;
mod generic;
mod opening;
mod pmu;
mod ring;
mod sys;
#[cfg(test)]
mod tests;
mod translate;
mod uprobes;
mod user_state;

pub use catalog::{ListedEvent, catalog};
pub use cpu::{CpuEvents, Plan, SampleFilter, mappings_ring, max_samples_per_second};
pub use event::{Event, Rate, Sampling};
pub use event_syntax::EventList;
pub use opening::counter;
pub use sys::{Counter, cycles_per_nano, hardware_counters, lacks_loss_counts};
pub use uprobes::{
    Inheritance, inherits_in_place, probes, trace_event, trace_event_everywhere, uprobe,
};
pub use user_state::samples_ring;
