//! Finds a trace's directory again for each file that is read. A series may have more parts than
//! the process has descriptors, so parts do not stay open, and the recorder may rename one in
//! between.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use rustix::fs::{AtFlags, fstat, statat};

use super::fault::is_out_of_resources;
use crate::store::directory::{Directory, show};
use crate::store::layout::{DRAFT, TRASH};

/// The directory of a series.
#[derive(Debug)]
pub(crate) struct SeriesDir {
    pub root: Directory,
    /// The hidden names of drafts and of members in the trash, by inode, as of the last listing.
    hidden: Mutex<FxHashMap<u64, OsString>>,
}

#[derive(Debug)]
pub(crate) struct Location {
    path: PathBuf,
    held: Mutex<Option<Arc<Directory>>>,
    /// For a member of a series, this holds the series, the member's name in it, and the member's
    /// inode.
    series: Option<(Arc<SeriesDir>, String, u64)>,
}

impl SeriesDir {
    pub(crate) fn new(root: Directory) -> Arc<Self> {
        Arc::new(Self { root, hidden: Mutex::default() })
    }

    /// Opens the member with that inode, under its own name or under a hidden one.
    fn find(&self, name: &str, inode: u64) -> Result<Option<Directory>> {
        let open = |name: &Path| match self.root.child(name) {
            Err(error) if is_out_of_resources(&error) => Err(error),
            child => Ok(child.ok().filter(|it| fstat(it).is_ok_and(|it| it.st_ino == inode))),
        };
        if let Some(found) = open(name.as_ref())? {
            return Ok(Some(found));
        }
        let mut hidden = self.hidden.lock().unwrap_or_else(PoisonError::into_inner);
        // A part is renamed at most twice, and a listing may miss it each time, so four tries are
        // enough.
        for _ in 0..4 {
            if let Some(found) =
                hidden.get(&inode).map(|it| open(it.as_ref())).transpose()?.flatten()
            {
                return Ok(Some(found));
            }
            let mut names = self.root.names()?;
            names.retain(|name| {
                [DRAFT, TRASH].iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
            });
            let inode = |name: &OsString| statat(&self.root, name, AtFlags::SYMLINK_NOFOLLOW).ok();
            *hidden = names.into_iter().filter_map(|it| Some((inode(&it)?.st_ino, it))).collect();
        }
        Ok(None)
    }
}

impl Location {
    /// Returns the location of a plain trace, whose directory stays open.
    pub(crate) fn of(directory: Directory) -> Self {
        let path = directory.path().into();
        Self { path, held: Mutex::new(Some(Arc::new(directory))), series: None }
    }

    /// Returns the location of a member, whose directory stays open until [`Self::release`].
    pub(crate) fn within(
        series: &Arc<SeriesDir>,
        name: &str,
        directory: Directory,
    ) -> Result<Self> {
        let series = Some((series.clone(), name.into(), fstat(&directory)?.st_ino));
        Ok(Self { series, ..Self::of(directory) })
    }

    /// Closes a member's directory, to save a descriptor.
    pub(crate) fn release(&self) {
        if self.series.is_some() {
            *self.held.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
    }

    /// Opens the directory, and keeps it open from now on.
    pub(crate) fn keep_open(&self) -> Result<Arc<Directory>> {
        let directory = self.open()?;
        *self.held.lock().unwrap_or_else(PoisonError::into_inner) = Some(directory.clone());
        Ok(directory)
    }

    pub(crate) fn open(&self) -> Result<Arc<Directory>> {
        let held = self.held.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let (None, Some((series, name, inode))) = (&held, &self.series) else {
            return held.context("the trace was closed; this is a bug");
        };
        let gone = || format!("{} was removed while it was being read", show(&self.path));
        let found = match series.find(name, *inode)? {
            Some(found) => found,
            // Some network filesystems renumber their inodes. If this is a different trace, the
            // checksums will show it.
            None => series.root.child(name).with_context(gone)?,
        };
        Ok(Arc::new(found.shown_as(self.path.clone())))
    }

    /// Returns the path that the directory had when it was first opened.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn show(&self, name: impl AsRef<Path>) -> String {
        show(&self.path.join(name))
    }
}
