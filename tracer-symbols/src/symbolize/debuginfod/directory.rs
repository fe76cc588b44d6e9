//! Opens a file below a `file://` URL, where it has the same path as on a server.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use percent_encoding::percent_decode_str;

use super::Download;
use crate::symbolize::open::open_regular;

/// `location` is what follows `file://`. An error means that no file can be found there.
pub(super) fn get(location: &str, path: &str, max_size: u64) -> Result<Download> {
    let (host, root) = location.split_at(location.find('/').unwrap_or(location.len()));
    ensure!(
        host.is_empty() || host.eq_ignore_ascii_case("localhost"),
        "a directory is written as file:///ABSOLUTE/PATH"
    );
    let root = PathBuf::from(OsString::from_vec(percent_decode_str(root).chain([b'/']).collect()));
    ensure!(root.metadata()?.is_dir(), "it is not a directory");
    let path = root.join(path);
    let Some(file) = open_regular(&path) else {
        ensure!(!path.try_exists()?, "{} cannot be read as a file", path.display());
        return Ok(Download::NotFound);
    };
    Ok(if file.metadata()?.len() > max_size { Download::TooLarge } else { Download::File(file) })
}
