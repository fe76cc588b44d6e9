//! The memory layouts that tracer's eBPF programs and its recorder share.
//!
//! Before it loads the eBPF programs, the recorder fills in their `settings`, which include those
//! for `probes` and `throttling`. The programs then send it `records`, `stacks`, `alerts` and
//! the traffic of `sockets` through rings, and both sides use the flags and counters in `shared`. The recorder describes the
//! `runtimes` that it finds. This crate only defines `repr(C)` types and constants: it knows nothing
//! of maps, files or tables.
//!
//! These layouts are internal to tracer. They change together with the compiled eBPF objects, so
//! none of them is a stable interface.

#![no_std]

#[doc(hidden)]
pub mod alerts;
#[doc(hidden)]
pub mod async_tasks;
#[doc(hidden)]
pub mod disks;
#[doc(hidden)]
pub mod events;
#[doc(hidden)]
pub mod goroutines;
#[doc(hidden)]
pub mod memory;
#[doc(hidden)]
pub mod openssl;
#[doc(hidden)]
pub mod probes;
#[doc(hidden)]
pub mod records;
#[doc(hidden)]
pub mod runtimes;
#[doc(hidden)]
pub mod seen_task;
pub mod settings;
#[doc(hidden)]
pub mod shared;
#[doc(hidden)]
pub mod sockets;
#[doc(hidden)]
pub mod stacks;
#[doc(hidden)]
pub mod taken;
#[doc(hidden)]
pub mod throttling;
#[doc(hidden)]
pub mod tokio;
#[doc(hidden)]
pub mod wait_objects;
