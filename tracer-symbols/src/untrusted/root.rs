//! Opens other users' files without leaving their root, and without opening a FIFO or a device.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;

use super::pid::Pid;

const FIND: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A directory within which paths are resolved, so that no symlink or `..` leads out of it.
pub enum Root {
    /// The recorder's own root, which needs no descriptor.
    Ours,
    /// Any other directory, held open.
    Held(OwnedFd),
}

impl Root {
    pub fn of(pid: Pid) -> io::Result<Self> {
        let theirs = open_directory(&format!("/proc/{}/root", pid.0))?;
        let identity = |directory: &OwnedFd| {
            let wanted = StatxFlags::INO | StatxFlags::MNT_ID;
            let status = rustix::fs::statx(directory, "", AtFlags::EMPTY_PATH, wanted);
            status.map(|status| (status.stx_mnt_id, status.stx_ino))
        };
        let same = identity(&theirs)? == identity(&open_directory("/")?)?;
        Ok(if same { Self::Ours } else { Self::Held(theirs) })
    }

    pub fn find(&self, path: &Path) -> io::Result<UnopenedFile> {
        UnopenedFile::regular(self.resolve(path, FIND)?.into())
    }

    pub(crate) fn open(&self, path: &Path) -> io::Result<File> {
        self.find(path)?.open()
    }

    /// Finds a file directly inside the directory. A symlink is refused.
    pub fn entry(&self, name: &str) -> io::Result<UnopenedFile> {
        UnopenedFile::regular(self.resolve(Path::new(name), FIND | OFlags::NOFOLLOW)?.into())
    }

    pub fn directory(&self, path: &Path) -> io::Result<Self> {
        self.resolve(path, FIND | OFlags::DIRECTORY).map(Self::Held)
    }

    /// Returns whether this is the directory that we see at `path`, through whichever mount.
    pub(crate) fn is_at(&self, path: &Path) -> bool {
        let Self::Held(held) = self else { return path == Path::new("/") };
        let identity = |status: rustix::fs::Stat| (status.st_dev, status.st_ino);
        let ours = rustix::fs::stat(path).map(identity);
        ours.is_ok() && ours == rustix::fs::fstat(held).map(identity)
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let root = match self {
            Self::Ours => &open_directory("/")?,
            Self::Held(root) => root,
        };
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let open = || rustix::fs::openat2(root, path, flags, Mode::empty(), resolve);
        // The kernel's `handle_dots` fails with EAGAIN when any rename on the host races with a
        // `..`.
        let handle = (0..8).map(|_| open()).find(|result| !matches!(result, Err(Errno::AGAIN)));
        Ok(handle.unwrap_or(Err(Errno::AGAIN))?)
    }
}

fn open_directory(path: &str) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, FIND | OFlags::DIRECTORY, Mode::empty())?)
}

/// A regular file that has been found but not opened.
pub struct UnopenedFile {
    handle: File,
    pub metadata: Metadata,
}

impl UnopenedFile {
    /// Finds a file, following every link. This is for the kernel's own links in `/proc`, and for
    /// paths that the user typed.
    pub fn at(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::regular(rustix::fs::open(path.as_ref(), FIND, Mode::empty())?.into())
    }

    /// Resolves `path` within the root of `pid`, or within our own root for `None`.
    pub fn in_root(pid: Option<Pid>, path: &Path) -> io::Result<Self> {
        pid.map_or(Ok(Root::Ours), Root::of)?.find(path)
    }

    fn regular(handle: File) -> io::Result<Self> {
        let metadata = handle.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        Ok(Self { handle, metadata })
    }

    /// Returns the magic number of the file's file system.
    pub(crate) fn file_system(&self) -> Option<u32> {
        rustix::fs::fstatfs(&self.handle).ok().map(|status| status.f_type as u32)
    }

    /// Returns the same file, with the metadata that it has now.
    pub(crate) fn again(&self) -> io::Result<Self> {
        Self::regular(self.handle.try_clone()?)
    }

    /// Returns the file's path as `/proc` shows it to us.
    pub(crate) fn path(&self) -> io::Result<PathBuf> {
        std::fs::read_link(format!("/proc/self/fd/{}", self.handle.as_raw_fd()))
    }

    pub fn open(&self) -> io::Result<File> {
        // Without NONBLOCK, the owner's lease on the file would block us for `lease-break-time`.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        Ok(rustix::fs::open(
            format!("/proc/self/fd/{}", self.handle.as_raw_fd()),
            flags,
            Mode::empty(),
        )?
        .into())
    }
}
