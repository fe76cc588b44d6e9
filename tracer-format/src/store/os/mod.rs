//! The file system calls that differ between Linux and the other Unix systems.
//!
//! A recorder runs on Linux alone, but a trace can be read and copied anywhere. `linux.rs` and
//! `portable.rs` offer the same functions, and the rest of the store does not know which it calls.
//! Neither knows what a trace is.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod calls;
mod entry;

pub(crate) use calls::*;

pub(crate) use entry::Entry;
