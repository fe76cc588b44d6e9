//! Loads the eBPF programs, and reads their maps and rings.
//!
//! [`Configuration`] turns a request into the programs' settings, with field offsets from the
//! kernel's BTF. [`Programs`] loads and attaches them. Their records come back through each CPU's
//! [`Ring`] and [`SwitchRing`], and from task iterators. This module does not interpret records,
//! and does not decide which programs a recording needs.

mod alerts;
mod btf;
mod btf_preload;
mod counters;
mod disks;
mod events;
mod kernel_links;
mod layout;
mod maps;
mod memory;
mod probe;
mod programs;
mod ring;
mod runtimes;
mod scope;
mod settings;
mod sockets;
mod switch_ring;
pub mod sys;
mod task_iter;
mod throttling;
mod wait_objects;

pub use alerts::Alerts;
pub use btf_preload::BtfPreload;
pub use counters::CounterSlots;
pub use events::{EventCounters, kernel_functions};
pub use kernel_links::KernelLinks;
pub use programs::Programs;
pub use ring::Ring;
pub use runtimes::RuntimeMap;
pub use settings::Configuration;
pub use sockets::{SocketHooks, SocketLinks};
pub use switch_ring::SwitchRing;
pub use task_iter::{TaskIterOutput, TaskIterReader};
