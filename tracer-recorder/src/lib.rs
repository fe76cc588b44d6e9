//! Records a trace: the kernel's records come in, and rows go out to `tracer-format`.

#![cfg(target_os = "linux")]

mod capture;
pub mod containers;
pub mod flight;
pub mod kernel;
mod model;
mod order;
pub mod record;
mod records;
