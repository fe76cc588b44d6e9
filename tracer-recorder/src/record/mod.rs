//! One recording from start to end: wires the kernel, the capture, the model and the outputs
//! together, and decides when it is over.

mod conductor;
mod containers;
mod control;
mod governor;
mod launched;
mod notice;
mod options;
mod orders;
mod outputs;
mod outset;
mod overhead;
mod pipeline;
mod probing;
pub mod remote;
#[cfg(test)]
mod replay;
mod residents;
mod session;
mod settings;
mod system;
mod threads;

pub use containers::{Running, running as running_containers};
pub use control::{Outcome, RecordingObserver, run};
pub use launched::CommandEnd;
pub use notice::{Events, Notice};
pub use options::{FlightOptions, Options, PartOptions, Retain, Scope, ViewOptions};
pub use pipeline::Progress;
pub use probing::{ExpensiveProbe, Probing};
