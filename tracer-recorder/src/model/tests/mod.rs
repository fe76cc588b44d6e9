//! Tests of the model: short scripts of records for single cases, and a simulated kernel for the
//! invariants. None needs privilege.

mod async_tasks;
mod calls;
mod counters;
mod disks;
mod excerpts;
mod lifecycle;
mod properties;
mod queueing;
mod requests;
mod scheduler;
pub mod script;
mod simulation;
mod taken;
mod throttles;
