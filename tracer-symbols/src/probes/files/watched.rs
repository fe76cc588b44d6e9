//! The paths that the recorder polls, since a new file there would replace a probed one.

use std::path::{self, Path, PathBuf};

use super::identity::InodeIdentity;
use super::resolve;
use crate::untrusted::{Root, UnopenedFile};

#[derive(Clone, Debug, PartialEq)]
pub struct WatchedPaths {
    /// The BINARY of a probe, as the user typed it.
    pub(crate) binary: String,
    /// If `binary` is a path, this is that path, whose symlinks may later lead elsewhere. Otherwise
    /// it is where the file was found. It is absolute, since the recorder leaves its working
    /// directory.
    pub(crate) path: PathBuf,
}

/// Returns whether BINARY means one file in the recorder's own view, whatever the root of the
/// traced processes.
pub(crate) fn is_ours(binary: &str) -> bool {
    binary.contains('/') && (!binary.starts_with('/') || binary.starts_with("/proc/"))
}

impl WatchedPaths {
    pub(crate) fn new(binary: &str, found: &Path) -> Self {
        let path = if binary.contains('/') { Path::new(binary) } else { found };
        Self { binary: binary.into(), path: path::absolute(path).unwrap_or(path.into()) }
    }

    pub fn is_ours(&self) -> bool {
        is_ours(&self.binary)
    }

    /// Returns the identity of the file that the path leads to now.
    pub fn identity(&self, root: &Root) -> Option<InodeIdentity> {
        let found = match resolve::through_proc(&self.path) {
            Some((found, _)) => found,
            None if self.is_ours() => UnopenedFile::at(&self.path),
            None => root.find(&self.path),
        };
        found.ok().as_ref().map(InodeIdentity::of)
    }
}
