//! The eBPF programs, their maps and their rings.

mod alerts;
mod btf;
mod counters;
mod layout;
mod parsing;
mod probe;
mod programs;
mod ring;
mod scope;
mod settings;
mod shared;
mod switch_ring;
pub mod sys;
mod throttling;
mod walk;

pub use alerts::Alerts;
pub use counters::CounterSlots;
pub use parsing::Parsing;
pub use programs::{Programs, SampleFilter};
pub use ring::Ring;
pub use settings::Configuration;
pub use shared::Shared;
pub use switch_ring::SwitchRing;
pub use walk::{Walk, Walked};
