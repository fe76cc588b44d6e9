//! One recording from start to end: wires the kernel, the capture, the model and the store
//! together, and decides when it is over.

mod burden;
mod containers;
mod control;
mod options;
mod pipeline;
mod probing;
mod residents;
mod session;
mod system;

pub use burden::{Heavy, Notice};
pub use containers::{Running, running as running_containers};
pub use control::{CommandEnd, Outcome, Watcher, run};
pub use options::Options;
pub use pipeline::Progress;
pub use probing::Probing;
