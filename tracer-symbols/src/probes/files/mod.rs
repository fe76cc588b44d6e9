//! Finds the files that a probe's BINARY means, as the traced processes see them.
//!
//! `processes` groups the processes by their mounts, and `resolve` looks the name up in each group,
//! with `libraries` for a bare name. A file's `identity` tells whether two paths lead to one inode,
//! and `watched` keeps the paths at which a new file may appear. Nothing here knows of functions.

pub(super) mod identity;
mod libraries;
pub(super) mod processes;
pub(super) mod resolve;
pub(super) mod watched;
