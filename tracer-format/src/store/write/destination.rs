//! Decides whether a trace may be written at a path.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::fs::{self, Access, AtFlags};

use super::entries::{first_unknown_entry, is_os_metadata, is_table_file};
use super::recover::can_resume;
use super::resolve::{is_trusted_user, resolve};
use crate::store::directory::{Directory, Owner, failure, show};
use crate::store::layout::{PARTIAL, RESERVE};
use crate::store::manifest::Manifest;

/// A location that was suitable for a new trace when it was checked.
#[derive(Debug)]
pub struct Destination {
    pub(super) overwrite: bool,
    /// Whether the directory may hold earlier parts and incidents, after which the recording
    /// continues.
    pub(super) resume: bool,
    pub(super) owner: Owner,
    /// The trace's directory, or the nearest of its parents that exists.
    pub(super) base: Directory,
    /// The directories to create below `base`.
    pub(super) missing: Vec<OsString>,
}

impl Destination {
    /// Checks that a plain trace may be written at `path`. This changes nothing on disk.
    pub fn check(path: &Path, overwrite: bool, owner: Owner) -> Result<Self> {
        Self::new(path, overwrite, false, owner)
    }

    /// Checks that a series may be written at `path`. An existing series is continued, unless
    /// `overwrite` is set.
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

/// Returns the message for a directory that another recorder has locked.
pub(crate) fn in_use(root: &Directory) -> String {
    format!(
        "another recorder is writing to {}; stop it, or give -o another path",
        show(root.path())
    )
}

/// Accepts an empty directory. With `overwrite` it also accepts one that holds a trace and nothing
/// else, and with `resume` one that holds a series.
pub(crate) fn check_existing(
    root: &Directory,
    overwrite: bool,
    resume: bool,
    owner: Owner,
) -> Result<()> {
    let path = show(root.path());
    let uid = fs::fstat(root)?.st_uid;
    let is_empty = root.names()?.iter().all(|name| is_os_metadata(root, name));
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
        if let Some(unknown) = first_unknown_entry(root, true)? {
            bail!(
                "{unknown} is not part of a trace, so --overwrite will not delete it; move it, or give -o another path"
            );
        }
    }
    ensure!(
        is_trusted_user(uid) || uid == owner.uid || is_trusted_user(owner.uid),
        "{path} belongs to user {uid}; give -o a new directory"
    );
    Ok(())
}

fn has_header_file(root: &Directory) -> bool {
    let names = root.child("traces").and_then(|table| table.names());
    names.is_ok_and(|names| names.iter().any(|name| name != PARTIAL && is_table_file(name)))
}
