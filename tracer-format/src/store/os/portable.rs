//! The counterparts of `linux.rs` for a system on which traces are only read and copied.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

use super::entry::Entry;

const DIRECTORY: OFlags =
    OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A link can be swapped between the check of its owner and the reading of its target. That gains
/// nobody a privilege here, since a copy is written by its own user and not by root on their behalf.
pub(crate) fn look_up(directory: impl AsFd, name: &OsStr) -> rustix::io::Result<Entry> {
    let stat = fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => {
            Entry::Directory(fs::openat(&directory, name, DIRECTORY, Mode::empty())?)
        }
        FileType::Symlink => {
            let target = fs::readlinkat(&directory, name, Vec::new())?;
            Entry::Symlink { owner: stat.st_uid, target }
        }
        _ => Entry::Other,
    })
}

/// Opens a directory as the base of [`look_up`]. Both need permission to list a directory.
pub(crate) fn open_base(path: &str) -> rustix::io::Result<OwnedFd> {
    fs::open(path, DIRECTORY, Mode::empty())
}

/// Does nothing: these locks only ask a recorder to keep files, and no recorder runs here.
pub(crate) fn lock_shared(_: impl AsFd, _: Option<i64>) {}

pub(crate) fn is_locked_elsewhere(_: impl AsFd, _: Option<i64>) -> bool {
    false
}

/// Does nothing: the `fsync` that follows writes the file.
pub(crate) fn start_writeback(_: impl AsFd) {}

/// Syncs every file system, since POSIX has no call for just one.
pub(crate) fn sync_file_system(fd: impl AsFd) -> rustix::io::Result<()> {
    fs::sync();
    fs::fsync(fd)
}

/// Returns `None`: without `/proc`, a child process opens files by their ordinary paths.
pub(crate) fn shared_descriptors() -> io::Result<Option<(PathBuf, u64)>> {
    Ok(None)
}
