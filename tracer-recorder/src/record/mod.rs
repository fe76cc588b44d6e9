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

mod capture_loop;
mod commands;
mod container_pids;
mod containers;
mod governor;
mod launched;
mod manifest;
mod notice;
mod options;
mod outputs;
mod overhead;
mod pipeline;
mod probing;
mod progress;
pub mod remote;
#[cfg(test)]
mod replay;
mod request;
mod session;
mod startup;
mod supervisor;
mod system;
mod threads;

pub use crate::kernel::KernelSpec;
pub use containers::{Running, running_containers};
pub use launched::CommandEnd;
pub use notice::{Events, ExpensiveProbe, Notice};
pub use options::{FlightOptions, Options, PartOptions, Retain, Scope, ViewOptions};
pub use probing::ProbeOptions;
pub use progress::Progress;
pub use supervisor::{Outcome, RecordingObserver, run};
