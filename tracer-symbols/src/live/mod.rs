//! Names the code of running processes and of the running kernel, while a recording is made.
//!
//! The recorder reports each executable `mapping`, or reads a process's from `maps`. `modules` opens
//! the binary behind it and reads its tables, `jit` names generated code, and `kernel` names the
//! kernel's. `attached` keeps each process's runtime, and `generated` the layouts of other generated
//! code; both read the process's `memory`. `goroutines` finds where Go keeps their ids. `symbols` joins
//! all these into the one object that the recorder asks.
//! Nothing here knows of samples, threads or the trace's tables.

pub(crate) mod attached;
pub mod clock;
mod generated;
pub(crate) mod go_census;
mod go_wrappers;
mod goroutines;
pub(crate) mod jit;
pub(crate) mod kernel;
pub(crate) mod mapping;
pub mod maps;
mod memory;
pub(crate) mod modules;
pub(crate) mod running;
pub(crate) mod symbols;
