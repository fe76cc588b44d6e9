//! Safe wrappers for maps, helpers and kernel structures. The other modules reach the kernel only
//! through these, which do not decide what is recorded.
//!
//! Rust has no CO-RE, so a field is read at an offset that the recorder found in the kernel's BTF
//! and put in the settings. The verifier is what makes this sound: it checks each access against
//! the running kernel's types before a program may run, and a load through a stale pointer yields
//! 0.

mod alerts;
mod async_files;
mod atomics;
mod calls;
mod context;
mod counters;
mod cpu;
mod disks;
mod events;
mod io_cgroups;
mod limits;
mod maps;
mod memory;
mod settings;
mod socket;
mod stack;
mod task;
mod throttling;
mod user_memory;
mod verifier;
mod wait_objects;

pub use alerts::*;
pub use async_files::*;
pub use atomics::*;
pub use calls::*;
pub use context::*;
pub use counters::*;
pub use cpu::*;
pub use disks::*;
pub use events::*;
pub use io_cgroups::*;
pub use limits::*;
pub use maps::*;
pub use memory::*;
pub use settings::*;
pub use socket::*;
pub use stack::*;
pub use task::*;
pub use throttling::*;
pub use user_memory::*;
pub use verifier::*;
pub use wait_objects::*;
