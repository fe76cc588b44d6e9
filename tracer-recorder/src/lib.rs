//! Records a trace: the kernel's records come in, and rows go out to `tracer-format`.
//!
//! Data flows one way, through these modules:
//! - [`kernel`] loads the eBPF programs and opens the perf events. It presents their rings as
//!   streams of the records that `records` defines.
//! - `capture` drains those streams into batches, which `order` sorts by time.
//! - `model` turns the records into rows. It gets function names from `tracer-symbols`, and
//!   container names from [`containers`].
//! - [`flight`] keeps recent rows in memory, and decides when to save them as an incident.
//! - [`record`] connects all of these for one recording, passes the rows to its outputs, handles
//!   control requests, and decides when the recording ends.
//!
//! The *scope* is the set of tasks being recorded. A *class* is a kind of record, such as switches
//! or samples, whose losses are counted together. A *gap* is a time range in which some records of
//! a class are missing.
//!
//! This crate runs only on Linux. It knows nothing of command-line parsing or of how a trace is
//! analyzed, and all of its `unsafe` code is in [`kernel`].

#![cfg(target_os = "linux")]

mod capture;
pub mod containers;
pub mod flight;
pub mod kernel;
mod model;
mod order;
pub mod record;
mod records;
