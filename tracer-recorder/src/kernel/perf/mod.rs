//! Perf events: counters, samples, and the mappings that their addresses belong to.

mod catalog;
mod cpu;
mod event;
mod generic;
mod opening;
mod pmu;
mod ring;
mod spelling;
mod sys;
#[cfg(test)]
mod tests;
mod translate;
mod uprobes;
mod user_state;

pub use catalog::{ListedEvent, catalog};
pub use cpu::{CpuEvents, Plan, mappings_ring, max_samples_per_second};
pub use event::{Event, Rate, Sampling};
pub use opening::counter;
pub use spelling::EventList;
pub use sys::{Counter, cycles_per_nano, hardware_counters};
pub use uprobes::{Heirs, inherits_in_place, probes, trace_event, trace_event_everywhere, uprobe};
pub use user_state::samples_ring;
