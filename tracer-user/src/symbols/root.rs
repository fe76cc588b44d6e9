//! Opens other users' files without leaving their root, and without opening a FIFO or a device.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::Pid;

const FIND: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A regular file that has been found but not opened.
pub struct Found {
    handle: File,
    pub metadata: Metadata,
}

impl Found {
    /// Follows every link: for the kernel's own links in `/proc`, and for paths that the user typed.
    pub fn at(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::regular(rustix::fs::open(path.as_ref(), FIND, Mode::empty())?.into())
    }

    /// Resolves `path` as `pid` would, or for `None` as we would.
    pub fn in_root(pid: Option<Pid>, path: &Path) -> io::Result<Self> {
        let root = pid.map_or_else(|| "/".to_owned(), |pid| format!("/proc/{}/root", pid.0));
        let root = rustix::fs::open(root, FIND | OFlags::DIRECTORY, Mode::empty())?;
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let open = || rustix::fs::openat2(&root, path, FIND, Mode::empty(), resolve);
        // `handle_dots` gives EAGAIN when any rename on the host races with a `..`.
        let handle = (0..8).map(|_| open()).find(|result| !matches!(result, Err(Errno::AGAIN)));
        Self::regular(handle.unwrap_or(Err(Errno::AGAIN))?.into())
    }

    fn regular(handle: File) -> io::Result<Self> {
        let metadata = handle.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        Ok(Self { handle, metadata })
    }

    /// The magic number of its file system.
    pub fn file_system(&self) -> Option<u32> {
        rustix::fs::fstatfs(&self.handle).ok().map(|status| status.f_type as u32)
    }

    pub fn open(&self) -> io::Result<File> {
        // Without NONBLOCK, the owner's lease on the file would hold us for `lease-break-time`.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        Ok(rustix::fs::open(
            format!("/proc/self/fd/{}", self.handle.as_raw_fd()),
            flags,
            Mode::empty(),
        )?
        .into())
    }
}
