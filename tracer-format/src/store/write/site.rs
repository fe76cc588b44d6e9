//! The directory that a trace is written in: made, locked, and removed again if need be.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use rustix::fs::{self, Mode};

use super::destination::{Destination, check_existing, in_use};
use super::entries::{clear, clear_leftovers, clear_series};
use super::sync::sync_one;
use crate::store::directory::{Directory, Owner, failure};

pub struct Site {
    root: Directory,
    owner: Owner,
    /// Each directory that was made, outermost first, as its parent and its name.
    made: Vec<(Directory, OsString)>,
    /// The owner and mode of a directory that was there before.
    previous: Option<(Owner, Mode)>,
}

impl Site {
    /// Leaves a directory that is locked against other recorders, and empty unless it is resumed.
    pub fn claim(destination: Destination) -> Result<Self> {
        let Destination { overwrite, resume, owner, base, missing } = destination;
        let mut site = Self { root: base, owner, made: Vec::new(), previous: None };
        match if missing.is_empty() {
            site.take_over(overwrite, resume)
        } else {
            site.make(missing)
        } {
            Ok(()) => Ok(site),
            Err(error) => {
                site.undo();
                Err(error)
            }
        }
    }

    fn make(&mut self, names: Vec<OsString>) -> Result<()> {
        let depth = names.len();
        for name in names {
            let is_parent = self.made.len() + 1 < depth;
            let mode = Mode::from_raw_mode(if is_parent { 0o755 } else { 0o700 });
            let child = self.root.create_child(&name, mode, self.owner)?;
            self.made.push((std::mem::replace(&mut self.root, child), name));
        }
        ensure!(self.root.lock(), in_use(&self.root));
        Ok(())
    }

    fn take_over(&mut self, overwrite: bool, resume: bool) -> Result<()> {
        ensure!(self.root.lock(), in_use(&self.root));
        // Again, now under the lock: it may have changed since `Destination::check`.
        check_existing(&self.root, overwrite, resume, self.owner)?;
        if resume { clear_leftovers(&self.root) } else { clear_series(&self.root) }?;
        let stat = fs::fstat(&self.root)?;
        let mode = Mode::from_raw_mode(stat.st_mode);
        // A sticky directory, such as an empty /tmp, is everyone's. What goes in it is private anyway.
        if !mode.contains(Mode::SVTX) {
            self.previous = Some((Owner { uid: stat.st_uid, gid: stat.st_gid }, mode));
            let _ = fs::fchmod(&self.root, Mode::RWXU);
            self.owner
                .claim(&self.root)
                .map_err(|errno| failure("set the owner of", self.root.path(), errno))?;
        }
        Ok(())
    }

    pub fn root(&self) -> &Directory {
        &self.root
    }

    pub fn owner(&self) -> Owner {
        self.owner
    }

    /// Syncs its entries, and those that lead to it.
    pub fn sync(&self) -> Result<()> {
        sync_one(&self.root, ".")?;
        // One that may be written to but not read cannot be synced.
        let mut parents = self.made.iter().rev().filter_map(|(parent, _)| parent.reopen().ok());
        parents.try_for_each(|parent| sync_one(&parent, "."))
    }

    /// Removes the trace, and the directories that were made for it.
    pub fn remove(self) {
        let _ = clear(&self.root);
        self.undo();
    }

    fn undo(self) {
        if let Some((owner, mode)) = self.previous {
            let _ = owner.claim(&self.root);
            let _ = fs::fchmod(&self.root, mode);
        }
        for (parent, name) in self.made.iter().rev() {
            let _ = parent.remove_child(name);
        }
    }
}
