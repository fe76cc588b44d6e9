//! The paths at which a new file can take a probed one's place.

use std::path::{self, Path, PathBuf};

use super::{Identity, resolve};
use crate::untrusted::{Found, Root};

#[derive(Clone, Debug, PartialEq)]
pub struct WatchedPaths {
    /// As it was typed.
    pub(super) binary: String,
    /// The same if that is a path, whose links may come to lead elsewhere. Otherwise where it was found.
    /// It is absolute, since the recorder leaves its working directory.
    pub(super) path: PathBuf,
}

/// Whether BINARY means one file, whatever the root of the traced processes.
pub(super) fn is_ours(binary: &str) -> bool {
    binary.contains('/') && (!binary.starts_with('/') || binary.starts_with("/proc/"))
}

impl WatchedPaths {
    pub(super) fn new(binary: &str, found: &Path) -> Self {
        let path = if binary.contains('/') { Path::new(binary) } else { found };
        Self { binary: binary.into(), path: path::absolute(path).unwrap_or(path.into()) }
    }

    pub fn is_ours(&self) -> bool {
        is_ours(&self.binary)
    }

    /// Of the file that it leads to now.
    pub fn identity(&self, root: &Root) -> Option<Identity> {
        let found = match resolve::through_proc(&self.path) {
            Some((found, _)) => found,
            None if self.is_ours() => Found::at(&self.path),
            None => root.find(&self.path),
        };
        found.ok().as_ref().map(Identity::of)
    }
}
