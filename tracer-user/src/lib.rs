//! A system-wide Linux tracer that records into Parquet.
//!
//! The interface is the `tracer` command and the trace format. The library offers only [`run`];
//! `docs/architecture.md` describes the modules behind it.

// Removed once the recorder and the readers are wired together.
#![allow(dead_code, unused_imports)]

mod analysis;
mod cli;
mod probes;
mod schema;
mod store;
mod symbols;
mod text;

pub use cli::run;
