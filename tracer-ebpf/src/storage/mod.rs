//! The state that the eBPF programs keep for each task and socket, in BPF local storage.
//!
//! `kernel` declares the maps that hold these types, and the modules for each kind of event add
//! their methods. The types are defined apart from both so that neither has to import the other.
//! This module calls nothing in the kernel.

mod caller;
mod go;
mod openssl;
mod socket;
mod thread;
mod tokio;

pub use caller::*;
pub use go::*;
pub use openssl::*;
pub use socket::*;
pub use thread::*;
pub use tokio::*;
