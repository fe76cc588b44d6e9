//! A directory held open, so that renaming it or its parents redirects nothing.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustix::fs::{self, AtFlags, FileType, FlockOperation, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;

use super::os;
use crate::text::{escape_controls, from_bytes};

/// The most entries that are listed in one directory: five weeks of files at one every 3 s.
pub const MAX_ENTRIES: usize = 1 << 20;

const LIST: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Whom a trace belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    pub(super) fn claim(self, fd: impl AsFd) -> rustix::io::Result<()> {
        // Some filesystems have no owners, and NFS may refuse root; the mode still keeps others out.
        match fs::fchown(fd, Some(Uid::from_raw(self.uid)), Some(Gid::from_raw(self.gid))) {
            Err(Errno::PERM | Errno::NOTSUP) => Ok(()),
            result => result,
        }
    }
}

#[derive(Debug)]
pub struct Directory {
    fd: OwnedFd,
    /// For messages only.
    path: PathBuf,
    follows_links: bool,
}

impl Directory {
    /// Opens `path`, following links.
    pub fn open(path: &Path) -> Result<Self> {
        let fd =
            fs::open(path, LIST, Mode::empty()).map_err(|errno| failure("open", path, errno))?;
        Ok(Self::new(fd, path.into()))
    }

    pub fn new(fd: OwnedFd, path: PathBuf) -> Self {
        Self { fd, path, follows_links: true }
    }

    /// For root reading below a directory that a user can write to.
    pub fn refusing_links(self) -> Self {
        Self { follows_links: false, ..self }
    }

    /// With locks of its own.
    pub fn reopen(&self) -> Result<Self> {
        Ok(self.child(".")?.shown_as(self.path.clone()))
    }

    pub fn shown_as(self, path: PathBuf) -> Self {
        Self { path, ..self }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The path of an entry, fit for a terminal.
    pub fn show(&self, name: impl AsRef<Path>) -> String {
        show(&self.path.join(name))
    }

    fn failure(&self, verb: &str, name: impl AsRef<Path>) -> impl FnOnce(Errno) -> anyhow::Error {
        move |errno| failure(verb, &self.path.join(name), errno)
    }

    /// Opens a subdirectory that is not a link.
    pub fn child(&self, name: impl AsRef<Path>) -> Result<Self> {
        let name = name.as_ref();
        let fd = fs::openat(self, name, LIST | OFlags::NOFOLLOW, Mode::empty())
            .map_err(self.failure("open", name))?;
        Ok(Self { fd, path: self.path.join(name), follows_links: self.follows_links })
    }

    pub fn create_child(&self, name: &OsStr, mode: Mode, owner: Owner) -> Result<Self> {
        fs::mkdirat(self, name, mode).map_err(self.failure("create", name))?;
        let claim = |child: Self| {
            // Whoever may write here could have swapped in a directory that they want to be given.
            ensure!(
                child.names()?.is_empty(),
                "{} was replaced while it was being created",
                self.show(name)
            );
            owner.claim(&child).map_err(self.failure("set the owner of", name))?;
            Ok(child)
        };
        self.child(name).and_then(claim).inspect_err(|_| drop(self.remove_child(name)))
    }

    /// Opens a regular file for reading, without blocking on a FIFO or opening a device.
    pub fn open_file(&self, name: impl AsRef<Path>) -> Result<File> {
        let name = name.as_ref();
        let regular = |stat: rustix::io::Result<Stat>| {
            let kind = FileType::from_raw_mode(stat.map_err(self.failure("open", name))?.st_mode);
            ensure!(
                kind == FileType::RegularFile,
                "cannot read {}: it is not a regular file",
                self.show(name)
            );
            Ok(())
        };
        regular(fs::statat(self, name, AtFlags::empty()))?;
        let mut flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        flags.set(OFlags::NOFOLLOW, !self.follows_links);
        let fd =
            fs::openat(self, name, flags, Mode::empty()).map_err(self.failure("open", name))?;
        regular(fs::fstat(&fd))?;
        Ok(fd.into())
    }

    /// Opens a file or a directory that is not a link, to sync it.
    pub fn open_entry(&self, name: impl AsRef<Path>) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        fs::openat(self, name.as_ref(), flags | OFlags::RDONLY, Mode::empty())
    }

    /// `O_EXCL` refuses a link of either kind in the file's place.
    pub fn create_file(&self, name: &str, owner: Owner) -> Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let fd = fs::openat(self, name, flags, Mode::RUSR | Mode::WUSR)
            .map_err(self.failure("create", name))?;
        owner.claim(&fd).map_err(self.failure("set the owner of", name))?;
        Ok(fd.into())
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        fs::renameat(self, from, self, to).map_err(self.failure("publish", to))
    }

    /// Swaps two entries in one step.
    pub fn exchange(&self, one: &str, other: &str) -> Result<()> {
        fs::renameat_with(self, one, self, other, fs::RenameFlags::EXCHANGE)
            .map_err(self.failure("replace", other))
    }

    pub fn remove_file(&self, name: impl AsRef<Path>) -> Result<()> {
        fs::unlinkat(self, name.as_ref(), AtFlags::empty()).map_err(self.failure("remove", name))
    }

    /// Removes an empty subdirectory.
    pub fn remove_child(&self, name: impl AsRef<Path>) -> Result<()> {
        fs::unlinkat(self, name.as_ref(), AtFlags::REMOVEDIR).map_err(self.failure("remove", name))
    }

    /// What an entry is, without following a link.
    pub fn kind(&self, name: impl AsRef<Path>) -> Option<FileType> {
        let stat = fs::statat(self, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW).ok()?;
        Some(FileType::from_raw_mode(stat.st_mode))
    }

    /// The entries, sorted.
    pub fn names(&self) -> Result<Vec<OsString>> {
        let unlisted = |errno| failure("list", &self.path, errno);
        let mut names = Vec::new();
        for entry in fs::Dir::read_from(self).map_err(unlisted)? {
            let entry = entry.map_err(unlisted)?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                ensure!(
                    names.len() < MAX_ENTRIES,
                    "{} has more than {MAX_ENTRIES} entries",
                    show(&self.path)
                );
                names.push(name.to_owned());
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Marks the directory as being written, until it is closed. False if it already is.
    pub fn lock(&self) -> bool {
        // `is_locked` holds a shared lock for an instant, which must not look like a recorder.
        for _ in 0..100 {
            // A filesystem without locks can still be recorded to.
            if fs::flock(self, FlockOperation::NonBlockingLockExclusive) != Err(Errno::WOULDBLOCK) {
                return true;
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        false
    }

    pub fn unlock(&self) {
        let _ = fs::flock(self, FlockOperation::Unlock);
    }

    /// Asks a recorder to leave its files be until it is closed, even if it is given another name.
    /// This kind of lock is apart from the recorder's own.
    pub fn pin(&self) {
        self.pin_at(None);
    }

    /// The same for what one byte stands for, or else all of them.
    pub fn pin_at(&self, byte: Option<i64>) {
        os::lock_shared(self, byte);
    }

    /// Through another descriptor.
    pub fn is_pinned(&self) -> bool {
        self.is_pinned_at(None)
    }

    pub fn is_pinned_at(&self, byte: Option<i64>) -> bool {
        os::is_locked_elsewhere(self, byte)
    }

    /// Whether `child` is still the entry of that name.
    pub fn holds(&self, name: &str, child: &Self) -> bool {
        let inode = |stat: rustix::io::Result<Stat>| stat.ok().map(|stat| stat.st_ino);
        inode(fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW)) == inode(fs::fstat(child))
    }

    /// Whether a recorder holds the lock. Not for the holder to ask: it would lose it.
    pub fn is_locked(&self) -> bool {
        let locked =
            fs::flock(self, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK);
        self.unlock();
        locked
    }
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

pub fn failure(verb: &str, path: &Path, errno: Errno) -> anyhow::Error {
    let remedy = if errno == Errno::MFILE { " (raise the limit with `ulimit -n`)" } else { "" };
    let failed = format!("cannot {verb} {}{remedy}", show(path));
    anyhow::Error::new(std::io::Error::from(errno)).context(failed)
}

/// A path, fit for a terminal.
pub fn show(path: &Path) -> String {
    escape_controls(&from_bytes(path.as_os_str().as_bytes())).into_owned()
}
