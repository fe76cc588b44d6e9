//! Perf events: samples, and the mappings that their addresses belong to.

mod cpu;
mod event;
mod ring;
mod sys;
mod translate;

pub use cpu::{CpuEvents, Plan};
pub use event::{Event, Rate, Sampling};
pub use sys::{cycles_per_nano, hardware_counters, probes};
