//! Creates and locks the directory that a trace is written in, and undoes that if the trace is
//! discarded.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use rustix::fs::{self, Mode};

use super::destination::{Destination, check_existing, in_use};
use super::entries::{clear, clear_leftovers, clear_series};
use super::sync::sync_one;
use crate::store::directory::{Directory, Owner, failure};

pub(crate) struct OutputDir {
    root: Directory,
    owner: Owner,
    /// Each directory that was created, outermost first, as its parent and its name.
    created: Vec<(Directory, OsString)>,
    /// The original owner and mode of a directory that already existed.
    previous: Option<(Owner, Mode)>,
}

impl OutputDir {
    /// Creates the directory or takes it over. Afterwards it is locked against other recorders, and
    /// it is empty unless a series is continued in it.
    pub(crate) fn claim(destination: Destination) -> Result<Self> {
        let Destination { overwrite, resume, owner, base, missing } = destination;
        let mut output_dir = Self { root: base, owner, created: Vec::new(), previous: None };
        match if missing.is_empty() {
            output_dir.take_over(overwrite, resume)
        } else {
            output_dir.create(missing)
        } {
            Ok(()) => Ok(output_dir),
            Err(error) => {
                output_dir.undo();
                Err(error)
            }
        }
    }

    fn create(&mut self, names: Vec<OsString>) -> Result<()> {
        let depth = names.len();
        for name in names {
            let is_parent = self.created.len() + 1 < depth;
            let mode = Mode::from_raw_mode(if is_parent { 0o755 } else { 0o700 });
            let child = self.root.create_child(&name, mode, self.owner)?;
            self.created.push((std::mem::replace(&mut self.root, child), name));
        }
        ensure!(self.root.lock(), in_use(&self.root));
        Ok(())
    }

    fn take_over(&mut self, overwrite: bool, resume: bool) -> Result<()> {
        ensure!(self.root.lock(), in_use(&self.root));
        // Check again under the lock, since the directory may have changed after
        // `Destination::check`.
        check_existing(&self.root, overwrite, resume, self.owner)?;
        if resume { clear_leftovers(&self.root) } else { clear_series(&self.root) }?;
        let stat = fs::fstat(&self.root)?;
        let mode = Mode::from_raw_mode(stat.st_mode);
        // A sticky directory, such as an empty /tmp, is shared and keeps its owner and mode. The
        // files in it are private anyway.
        if !mode.contains(Mode::SVTX) {
            self.previous = Some((Owner { uid: stat.st_uid, gid: stat.st_gid }, mode));
            let _ = fs::fchmod(&self.root, Mode::RWXU);
            self.owner
                .claim(&self.root)
                .map_err(|errno| failure("set the owner of", self.root.path(), errno))?;
        }
        Ok(())
    }

    pub(crate) fn root(&self) -> &Directory {
        &self.root
    }

    pub(crate) fn owner(&self) -> Owner {
        self.owner
    }

    /// Syncs the directory, and the parents in which directories were created.
    pub(crate) fn sync(&self) -> Result<()> {
        sync_one(&self.root, ".")?;
        // A parent that can be written to but not read cannot be synced.
        let mut parents = self.created.iter().rev().filter_map(|(parent, _)| parent.reopen().ok());
        parents.try_for_each(|parent| sync_one(&parent, "."))
    }

    /// Removes the trace, and the directories that were created for it.
    pub(crate) fn remove(self) {
        let _ = clear(&self.root);
        self.undo();
    }

    fn undo(self) {
        if let Some((owner, mode)) = self.previous {
            let _ = owner.claim(&self.root);
            let _ = fs::fchmod(&self.root, mode);
        }
        for (parent, name) in self.created.iter().rev() {
            let _ = parent.remove_child(name);
        }
    }
}
