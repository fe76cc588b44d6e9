//! Decides whether a trace may be written at a path.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::fs::{self, Access, AtFlags};

use super::entries::{first_foreign, is_litter, is_table_file};
use super::recover::can_resume;
use super::resolve::{is_ours, resolve};
use crate::store::directory::{Directory, Owner, failure, show};
use crate::store::layout::{PARTIAL, RESERVE};
use crate::store::manifest::Manifest;

/// A place that was fit for a new trace when it was checked.
#[derive(Debug)]
pub struct Destination {
    pub(super) overwrite: bool,
    /// It may hold earlier parts and incidents, to carry on after.
    pub(super) resume: bool,
    pub(super) owner: Owner,
    /// The trace's directory, or the nearest of its parents that exists.
    pub(super) base: Directory,
    /// The directories to make below `base`.
    pub(super) missing: Vec<OsString>,
}

impl Destination {
    /// Changes nothing on disk.
    pub fn check(path: &Path, overwrite: bool, owner: Owner) -> Result<Self> {
        Self::new(path, overwrite, false, owner)
    }

    /// The same for parts and incidents.
    pub fn check_for_series(path: &Path, overwrite: bool, owner: Owner) -> Result<Self> {
        Self::new(path, overwrite, !overwrite, owner)
    }

    fn new(path: &Path, overwrite: bool, resume: bool, owner: Owner) -> Result<Self> {
        let path: PathBuf = path.components().collect();
        let (mut base, missing) = resolve(&path, owner)?;
        if missing.is_empty() {
            base = base.reopen()?.shown_as(path.clone());
            ensure!(!base.is_locked(), in_use(&base));
            check_existing(&base, overwrite, resume, owner)?;
        }
        match fs::accessat(&base, ".", Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS) {
            Ok(()) | Err(rustix::io::Errno::NOSYS) => {
                Ok(Self { overwrite, resume, owner, base, missing })
            }
            Err(errno) => Err(failure("write a trace to", &path, errno)),
        }
    }
}

pub fn in_use(root: &Directory) -> String {
    format!(
        "another recorder is writing to {}; stop it, or give -o another path",
        show(root.path())
    )
}

/// Accepts an empty directory, or with `overwrite` one that holds a trace and nothing else, or
/// with `resume` one of parts and incidents.
pub fn check_existing(root: &Directory, overwrite: bool, resume: bool, owner: Owner) -> Result<()> {
    let path = show(root.path());
    let uid = fs::fstat(root)?.st_uid;
    let is_empty = root.names()?.iter().all(|name| is_litter(root, name));
    if !(is_empty || resume && can_resume(root)) {
        // A recorder that was killed before its first flush left its reserve but no manifest.
        let is_trace = Manifest::read(root).is_ok()
            || root.kind(RESERVE).is_some()
            || has_header_file(root)
            || can_resume(root);
        match (is_trace, overwrite) {
            (true, true) => {}
            (true, false) if can_resume(root) => bail!(
                "{path} already holds parts or incidents; carry on there with --retain or --flight, \
                 replace them with --overwrite, or give -o another path"
            ),
            (true, false) => bail!(
                "{path} already holds a trace; replace it with --overwrite, or give -o another path"
            ),
            (false, true) => bail!(
                "{path} is not a trace, so --overwrite will not replace it; give -o another path"
            ),
            (false, false) => bail!("{path} is not empty; give -o a new or empty directory"),
        }
        if let Some(foreign) = first_foreign(root, true)? {
            bail!(
                "{foreign} is not part of a trace, so --overwrite will not delete it; move it, or give -o another path"
            );
        }
    }
    ensure!(
        is_ours(uid) || uid == owner.uid || is_ours(owner.uid),
        "{path} belongs to user {uid}; give -o a new directory"
    );
    Ok(())
}

fn has_header_file(root: &Directory) -> bool {
    let names = root.child("traces").and_then(|table| table.names());
    names.is_ok_and(|names| names.iter().any(|name| name != PARTIAL && is_table_file(name)))
}
