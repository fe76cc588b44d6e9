//! What tracer's eBPF programs and its recorder share: records, settings and shared memory.
//!
//! These layouts are internal to tracer. They change together with the compiled eBPF objects, so
//! none of them is a stable interface.

#![no_std]

#[doc(hidden)]
pub mod alerts;
#[doc(hidden)]
pub mod probes;
#[doc(hidden)]
pub mod records;
#[doc(hidden)]
pub mod settings;
#[doc(hidden)]
pub mod shared;
#[doc(hidden)]
pub mod throttling;
