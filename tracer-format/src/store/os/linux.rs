//! The calls that only Linux has.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::{self, Advice, FileType, Mode, OFlags};
use rustix::process::{
    DumpableBehavior, Resource, Rlimit, dumpable_behavior, getrlimit, setrlimit,
};

use super::entry::Entry;

/// Opens the entry once and inspects that descriptor, so that nobody can swap the entry between
/// the check of a link's owner and the reading of its target.
pub(crate) fn look_up(directory: impl AsFd, name: &OsStr) -> rustix::io::Result<Entry> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let fd = fs::openat(directory, name, flags, Mode::empty())?;
    let stat = fs::fstat(&fd)?;
    Ok(match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => Entry::Directory(fd),
        FileType::Symlink => {
            Entry::Symlink { owner: stat.st_uid, target: fs::readlinkat(&fd, "", Vec::new())? }
        }
        _ => Entry::Other,
    })
}

/// Opens a directory as the base of [`look_up`], which needs no permission to list it.
pub(crate) fn open_base(path: &str) -> rustix::io::Result<OwnedFd> {
    fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Takes a shared lock on one byte of the file, or on all bytes, until `fd` is closed. It is an open
/// file description lock, which is independent of any `flock` on the same file.
pub(crate) fn lock_shared(fd: impl AsFd, byte: Option<i64>) {
    // A trace on a file system without locks can still be read.
    let _ = fcntl(fd, FcntlArg::F_OFD_SETLK(&byte_lock(libc::F_RDLCK, byte)));
}

/// Returns whether another open file description holds a [`lock_shared`] on that byte, or on any.
pub(crate) fn is_locked_elsewhere(fd: impl AsFd, byte: Option<i64>) -> bool {
    let mut lock = byte_lock(libc::F_WRLCK, byte);
    fcntl(fd, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok() && i32::from(lock.l_type) != libc::F_UNLCK
}

fn byte_lock(kind: i32, byte: Option<i64>) -> libc::flock {
    // A length of 0 means all bytes.
    let (l_start, l_len) = byte.map_or((0, 0), |byte| (byte, 1));
    libc::flock { l_type: kind as i16, l_whence: 0, l_start, l_len, l_pid: 0 }
}

/// Starts to write the file's dirty pages to disk, without waiting for them.
pub(crate) fn start_writeback(file: impl AsFd) {
    let _ = fs::fadvise(file, 0, None, Advice::DontNeed);
}

/// Syncs the whole file system that holds `fd`.
pub(crate) fn sync_file_system(fd: impl AsFd) -> rustix::io::Result<()> {
    fs::syncfs(fd)
}

/// Returns the directory through which a child process can open our descriptors by number, and how
/// many more we can open. It first raises the limit on descriptors as far as it may.
pub(crate) fn shared_descriptors() -> io::Result<Option<(PathBuf, u64)>> {
    // The kernel hides the descriptors of a program that has file capabilities.
    let is_visible = dumpable_behavior() == Ok(DumpableBehavior::Dumpable);
    let Some(process) = Path::new("/proc/self").canonicalize().ok().filter(|_| is_visible) else {
        return Ok(None);
    };
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let directory = process.join("fd");
    let taken = directory.read_dir()?.count() as u64;
    let free = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(taken);
    Ok(Some((directory, free)))
}
