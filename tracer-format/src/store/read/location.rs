//! Where a trace's directory is. There may be more parts than descriptors, so a part is opened anew
//! for each file, under whatever name its recorder has given it since.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use rustix::fs::{AtFlags, fstat, statat};

use super::damage::is_shortage;
use crate::store::directory::{Directory, show};
use crate::store::layout::{DRAFT, TRASH};

/// A directory of parts and incidents.
#[derive(Debug)]
pub struct Parent {
    pub root: Directory,
    /// The names of those that wait to be removed, by inode, as last seen.
    hidden: Mutex<FxHashMap<u64, OsString>>,
}

#[derive(Debug)]
pub struct Location {
    path: PathBuf,
    held: Mutex<Option<Arc<Directory>>>,
    /// With its name there, and its inode.
    parent: Option<(Arc<Parent>, String, u64)>,
}

impl Parent {
    pub fn new(root: Directory) -> Arc<Self> {
        Arc::new(Self { root, hidden: Mutex::default() })
    }

    fn find(&self, name: &str, inode: u64) -> Result<Option<Directory>> {
        let open = |name: &Path| match self.root.child(name) {
            Err(error) if is_shortage(&error) => Err(error),
            child => Ok(child.ok().filter(|it| fstat(it).is_ok_and(|it| it.st_ino == inode))),
        };
        if let Some(found) = open(name.as_ref())? {
            return Ok(Some(found));
        }
        let mut hidden = self.hidden.lock().unwrap_or_else(PoisonError::into_inner);
        // A part is renamed at most twice, and each time a listing may miss it.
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
    /// It stays open.
    pub fn of(directory: Directory) -> Self {
        let path = directory.path().into();
        Self { path, held: Mutex::new(Some(Arc::new(directory))), parent: None }
    }

    /// It stays open until [`Self::release`].
    pub fn within(parent: &Arc<Parent>, name: &str, directory: Directory) -> Result<Self> {
        let parent = Some((parent.clone(), name.into(), fstat(&directory)?.st_ino));
        Ok(Self { parent, ..Self::of(directory) })
    }

    pub fn release(&self) {
        if self.parent.is_some() {
            *self.held.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
    }

    /// Keeps it open from now on.
    pub fn hold(&self) -> Result<Arc<Directory>> {
        let directory = self.open()?;
        *self.held.lock().unwrap_or_else(PoisonError::into_inner) = Some(directory.clone());
        Ok(directory)
    }

    pub fn open(&self) -> Result<Arc<Directory>> {
        let held = self.held.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let (None, Some((parent, name, inode))) = (&held, &self.parent) else {
            return held.context("the trace was closed; this is a bug");
        };
        let gone = || format!("{} was removed while it was being read", show(&self.path));
        let found = match parent.find(name, *inode)? {
            Some(found) => found,
            // Some network filesystems renumber their inodes. The checksums tell if it is another.
            None => parent.root.child(name).with_context(gone)?,
        };
        Ok(Arc::new(found.shown_as(self.path.clone())))
    }

    /// Where it was when it was first opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn show(&self, name: impl AsRef<Path>) -> String {
        show(&self.path.join(name))
    }
}
