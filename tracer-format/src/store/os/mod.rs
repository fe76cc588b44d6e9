//! The file system calls that differ between Linux and the other Unix systems.
//!
//! A recorder runs on Linux alone, but a trace can be read and copied anywhere. `linux.rs` and
//! `portable.rs` offer the same functions, and the rest of the store does not know which it calls.
//! Neither knows what a trace is.

use std::ffi::CString;
use std::os::fd::OwnedFd;

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod calls;

pub(crate) use calls::*;

/// What [`look_up`] found under a name, without following a symbolic link.
pub(crate) enum Entry {
    /// The descriptor may be good only as the base of further `*at` calls.
    Directory(OwnedFd),
    Symlink {
        owner: u32,
        target: CString,
    },
    Other,
}
