//! A directory that is accessed through its descriptor, so that renaming it or its parents cannot
//! redirect a read or a write.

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

/// The maximum number of entries that are listed in one directory. It allows five weeks of files at
/// one every 3 s.
pub(crate) const MAX_ENTRIES: usize = 1 << 20;

const LIST: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// The user and the group that own a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    /// Gives the open file or directory to this owner.
    pub(super) fn claim(self, fd: impl AsFd) -> rustix::io::Result<()> {
        // Some filesystems have no owners, and NFS may refuse root; the mode still keeps others out.
        match fs::fchown(fd, Some(Uid::from_raw(self.uid)), Some(Gid::from_raw(self.gid))) {
            Err(Errno::PERM | Errno::NOTSUP) => Ok(()),
            result => result,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Directory {
    fd: OwnedFd,
    /// The path is used only in messages.
    path: PathBuf,
    follows_links: bool,
}

impl Directory {
    /// Opens `path`, following links.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let fd =
            fs::open(path, LIST, Mode::empty()).map_err(|errno| failure("open", path, errno))?;
        Ok(Self::new(fd, path.into()))
    }

    pub(crate) fn new(fd: OwnedFd, path: PathBuf) -> Self {
        Self { fd, path, follows_links: true }
    }

    /// Makes [`Self::open_file`] refuse symbolic links, here and in subdirectories. Root needs that
    /// when it reads below a directory that a user can write to.
    pub(crate) fn refusing_links(self) -> Self {
        Self { follows_links: false, ..self }
    }

    /// Opens the same directory again. The new descriptor does not share this one's locks.
    pub(crate) fn reopen(&self) -> Result<Self> {
        Ok(self.child(".")?.shown_as(self.path.clone()))
    }

    /// Sets the path that messages show.
    pub(crate) fn shown_as(self, path: PathBuf) -> Self {
        Self { path, ..self }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the path of an entry, escaped for a terminal.
    pub(crate) fn show(&self, name: impl AsRef<Path>) -> String {
        show(&self.path.join(name))
    }

    fn failure(&self, verb: &str, name: impl AsRef<Path>) -> impl FnOnce(Errno) -> anyhow::Error {
        move |errno| failure(verb, &self.path.join(name), errno)
    }

    /// Opens a subdirectory that is not a link.
    pub(crate) fn child(&self, name: impl AsRef<Path>) -> Result<Self> {
        let name = name.as_ref();
        let fd = fs::openat(self, name, LIST | OFlags::NOFOLLOW, Mode::empty())
            .map_err(self.failure("open", name))?;
        Ok(Self { fd, path: self.path.join(name), follows_links: self.follows_links })
    }

    pub(crate) fn create_child(&self, name: &OsStr, mode: Mode, owner: Owner) -> Result<Self> {
        fs::mkdirat(self, name, mode).map_err(self.failure("create", name))?;
        let claim = |child: Self| {
            // A user who can write here could have swapped in a directory that they want to be
            // given.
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
    pub(crate) fn open_file(&self, name: impl AsRef<Path>) -> Result<File> {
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
    pub(crate) fn open_entry(&self, name: impl AsRef<Path>) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        fs::openat(self, name.as_ref(), flags | OFlags::RDONLY, Mode::empty())
    }

    /// Creates a file that only its owner can read. `O_EXCL` refuses a symbolic or hard link in its
    /// place.
    pub(crate) fn create_file(&self, name: &str, owner: Owner) -> Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let fd = fs::openat(self, name, flags, Mode::RUSR | Mode::WUSR)
            .map_err(self.failure("create", name))?;
        owner.claim(&fd).map_err(self.failure("set the owner of", name))?;
        Ok(fd.into())
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> Result<()> {
        fs::renameat(self, from, self, to).map_err(self.failure("publish", to))
    }

    /// Swaps two entries atomically.
    pub(crate) fn exchange(&self, one: &str, other: &str) -> Result<()> {
        fs::renameat_with(self, one, self, other, fs::RenameFlags::EXCHANGE)
            .map_err(self.failure("replace", other))
    }

    pub(crate) fn remove_file(&self, name: impl AsRef<Path>) -> Result<()> {
        fs::unlinkat(self, name.as_ref(), AtFlags::empty()).map_err(self.failure("remove", name))
    }

    /// Removes an empty subdirectory.
    pub(crate) fn remove_child(&self, name: impl AsRef<Path>) -> Result<()> {
        fs::unlinkat(self, name.as_ref(), AtFlags::REMOVEDIR).map_err(self.failure("remove", name))
    }

    /// Returns the type of an entry without following a link, or `None` if there is no such entry.
    pub(crate) fn kind(&self, name: impl AsRef<Path>) -> Option<FileType> {
        let stat = fs::statat(self, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW).ok()?;
        Some(FileType::from_raw_mode(stat.st_mode))
    }

    /// Returns the names of the entries, sorted.
    pub(crate) fn names(&self) -> Result<Vec<OsString>> {
        let cannot_list = |errno| failure("list", &self.path, errno);
        let mut names = Vec::new();
        for entry in fs::Dir::read_from(self).map_err(cannot_list)? {
            let entry = entry.map_err(cannot_list)?;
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

    /// Takes the recorder's exclusive lock, which lasts until the directory is closed or unlocked.
    /// Returns false if another recorder holds it.
    pub(crate) fn lock(&self) -> bool {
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

    pub(crate) fn unlock(&self) {
        let _ = fs::flock(self, FlockOperation::Unlock);
    }

    /// *Pins* the directory: takes a reader's lock that asks a recorder not to delete its files.
    /// The pin lasts until the directory is closed, even if it is renamed, and is independent of
    /// [`Self::lock`].
    pub(crate) fn pin(&self) {
        self.pin_at(None);
    }

    /// Pins one byte of the directory, or all bytes for `None`. See `pins.rs` for what a byte
    /// stands for.
    pub(crate) fn pin_at(&self, byte: Option<i64>) {
        os::lock_shared(self, byte);
    }

    /// Returns whether the directory is pinned through any descriptor other than this one.
    pub(crate) fn is_pinned(&self) -> bool {
        self.is_pinned_at(None)
    }

    pub(crate) fn is_pinned_at(&self, byte: Option<i64>) -> bool {
        os::is_locked_elsewhere(self, byte)
    }

    /// Returns whether `child` is still the entry of that name.
    pub(crate) fn holds(&self, name: &str, child: &Self) -> bool {
        let inode = |stat: rustix::io::Result<Stat>| stat.ok().map(|stat| stat.st_ino);
        inode(fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW)) == inode(fs::fstat(child))
    }

    /// Returns whether a recorder holds the lock. Do not call this on the descriptor that holds the
    /// lock, because that releases it.
    pub(crate) fn is_locked(&self) -> bool {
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

/// Builds the error "cannot VERB PATH", with `errno` as its cause.
pub(crate) fn failure(verb: &str, path: &Path, errno: Errno) -> anyhow::Error {
    let remedy = if errno == Errno::MFILE { " (raise the limit with `ulimit -n`)" } else { "" };
    let failed = format!("cannot {verb} {}{remedy}", show(path));
    anyhow::Error::new(std::io::Error::from(errno)).context(failed)
}

/// Returns the path, escaped for a terminal.
pub(crate) fn show(path: &Path) -> String {
    escape_controls(&from_bytes(path.as_os_str().as_bytes())).into_owned()
}
