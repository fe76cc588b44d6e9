//! The result of looking up one name in a directory.

use std::ffi::CString;
use std::os::fd::OwnedFd;

/// What `look_up` found under a name, without following a symbolic link.
pub(crate) enum Entry {
    /// The descriptor may be good only as the base of further `*at` calls.
    Directory(OwnedFd),
    Symlink {
        owner: u32,
        target: CString,
    },
    Other,
}
