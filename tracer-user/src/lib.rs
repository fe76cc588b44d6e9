//! A system-wide Linux tracer that records into Parquet.
//!
//! The interface is the `tracer` command and the trace format. The library offers only [`run`];
//! `docs/architecture.md` describes the modules behind it.

mod analysis;
mod capture;
mod cli;
mod containers;
mod excerpt;
mod export;
mod flight;
mod foreign;
#[cfg(test)]
mod generated;
mod kernel;
mod mask;
mod model;
mod order;
mod probes;
mod record;
mod records;
mod redact;
mod schema;
mod store;
mod symbolize;
mod symbols;
mod text;

pub use cli::run;
#[cfg(fuzzing)]
pub use mask::fuzz as fuzz_mask;
#[cfg(fuzzing)]
pub use probes::fuzz as fuzz_probes;
#[cfg(fuzzing)]
pub use symbolize::fuzz as fuzz_debug_info;
#[cfg(fuzzing)]
pub use symbols::fuzz;
