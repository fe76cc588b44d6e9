//! One recording from start to end: wires the kernel, the capture, the model and the store
//! together, and decides when it is over.

mod control;
mod options;
mod pipeline;
mod session;
mod system;

pub use control::{CommandEnd, Outcome, Watcher, run};
pub use options::Options;
pub use pipeline::Progress;
