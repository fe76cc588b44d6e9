//! Runs one recording from start to end, by wiring the rest of this crate together.
//!
//! `supervisor` checks the [`Options`], starts a `session`, and decides when it ends. A session has
//! two threads: `capture_loop` drains the kernel's rings into batches, and `pipeline` feeds those
//! to the model and hands the rows to the `outputs`. Beside them, `probing` keeps uprobes in place,
//! `containers` follows restarts, `overhead` enforces `--max-overhead`, and `remote` serves `tracer
//! ctl`.
//!
//! Other threads reach the capture loop through `commands`, and the supervisor through `notice`.
//! This module prints nothing, and does not know how records become rows or rows become files.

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
