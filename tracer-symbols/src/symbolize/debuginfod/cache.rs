//! The cache that gdb, perf and elfutils share, in which a file is `BUILD_ID/KIND`.
//!
//! Nothing is removed here. elfutils removes the files that have not been read for a while.

use std::fs::{DirBuilder, File};
use std::io::{self, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::symbolize::open::open_regular;

/// The place of one file in the cache.
pub(super) struct Entry {
    cache: PathBuf,
    directory: PathBuf,
    path: PathBuf,
}

impl Entry {
    pub(super) fn new(cache: &Path, id: &[u8], kind: &str) -> Self {
        let directory = cache.join(hex::encode(id));
        Self { cache: cache.into(), path: directory.join(kind), directory }
    }

    pub(super) fn open(&self) -> Option<File> {
        open_regular(&self.path)
    }

    /// Stores a copy of `file`. It is synced under another name and then renamed, so that no program
    /// ever sees a part of it, even after a crash.
    pub(super) fn store(&self, mut file: &File) -> Result<()> {
        let mut store = || -> io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
            let mut copy = NamedTempFile::new_in(&self.directory)?;
            file.rewind()?;
            io::copy(&mut file, copy.as_file_mut())?;
            copy.as_file().sync_all()?;
            copy.persist(&self.path)?;
            Ok(())
        };
        store().with_context(|| format!("cannot keep debug info in {}", self.cache.display()))
    }
}
