//! Finds the trace that a command reads when the user names none.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::parts;
use crate::schema::{self, Table};
use crate::store::directory::{Directory, show};
use crate::store::layout::{MANIFEST, RESERVE, SeriesMember, VIEWS};

/// Returns the trace in `directory` whose manifest was written last, or `directory` if it is a
/// trace itself.
pub(crate) fn newest(directory: &Path) -> Result<PathBuf> {
    let written = |path: PathBuf| {
        // Browser extensions and the like have a manifest.json too.
        if !path.join(schema::Trace::INFO.name).is_dir() && !path.join(VIEWS).is_file() {
            return None;
        }
        // A trace that has lost its manifest still has its views. So has one that has not begun,
        // but that also has the reserved file.
        let views = || path.join(VIEWS).metadata().ok().filter(|_| !path.join(RESERVE).exists());
        Some((path.join(MANIFEST).metadata().ok().or_else(views)?.modified().ok()?, path))
    };
    let here = Directory::open(directory)?;
    let is_series = parts::is_series(&here)?;
    if is_series && here.kind(MANIFEST).is_some() {
        return Ok(directory.into());
    }
    let names = here.names()?;
    let paths =
        names.iter().map(|name| if directory == "." { name.into() } else { directory.join(name) });
    let found = paths.clone().filter_map(written).max().or_else(|| written(directory.into()));
    // If the newest trace is inaccessible, fail: the user would take an older one for the recording
    // that they just made.
    let inaccessible = |path: PathBuf| {
        let denied = path.join(MANIFEST).metadata().err()?.kind() == ErrorKind::PermissionDenied;
        let is_ours = path.file_name()?.as_encoded_bytes().starts_with(b"trace-");
        (denied && is_ours).then_some((path.metadata().ok()?.modified().ok()?, path))
    };
    let is_newest = |denied: &(_, PathBuf)| found.as_ref().is_none_or(|readable| denied > readable);
    if let Some((_, path)) = paths.filter_map(inaccessible).max().filter(is_newest) {
        bail!("the newest trace, {}, belongs to another user; use sudo, or name one", show(&path));
    }
    // Parts that were copied here are read together.
    let is_part = |path: &Path| {
        !SeriesMember::Part
            .numbers_in(&Vec::from_iter(path.file_name().map(std::ffi::OsStr::to_owned)))
            .is_empty()
    };
    if is_series && found.as_ref().is_some_and(|(_, path)| is_part(path)) {
        return Ok(directory.into());
    }
    Ok(found.context("there is no trace in the current directory; name one, or make one with `tracer record`")?.1)
}
