//! Records in, rows out: short scripts for single cases, and a simulated kernel for the invariants.

mod calls;
mod counters;
mod excerpts;
mod lifecycle;
mod properties;
mod queueing;
mod scheduler;
pub mod script;
mod simulation;
mod throttles;
