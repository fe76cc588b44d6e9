//! The Unix socket in a trace's directory, on which its recorder accepts the commands of
//! `tracer ctl`.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Uid};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::directory::{Directory, Owner, show};
use super::layout::SOCKET;
use super::manifest::{Manifest, TraceState};

const BACKLOG: i32 = 128;

/// The socket's entry in the directory, which is removed when this is dropped.
pub struct Socket(Directory);

/// Returns a short path to the socket. A socket's address holds 107 bytes, and a trace's path can
/// be longer.
fn address(root: &Directory) -> String {
    format!("/proc/self/fd/{}/{SOCKET}", root.as_fd().as_raw_fd())
}

impl Socket {
    pub(super) fn listen(root: Directory, owner: Owner) -> Result<(Self, UnixListener)> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        // The kernel's `unix_bind` gives the socket's file this mode.
        fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        net::bind(&socket, &SocketAddrUnix::new(address(&root))?)
            .with_context(|| format!("cannot create {}", root.show(SOCKET)))?;
        let this = Self(root);
        // The directory's owner could have swapped in a file that they want to be given.
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = fs::openat(&this.0, SOCKET, flags, Mode::empty())?;
        let stat = fs::fstat(&file)?;
        let is_ours =
            FileType::from_raw_mode(stat.st_mode) == FileType::Socket && stat.st_nlink == 1;
        ensure!(is_ours, "{} was replaced while it was being created", this.0.show(SOCKET));
        let uid = Uid::from_raw(owner.uid);
        let gid = Gid::from_raw(owner.gid);
        // A failure is ignored, since some file systems have no owners.
        let _ = fs::chownat(&file, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH);
        net::listen(&socket, BACKLOG)?;
        Ok((this, socket.into()))
    }

    /// Connects to the recorder of the trace at `path`.
    pub fn connect(path: &Path) -> Result<UnixStream> {
        const NOT_OURS: &str = "only the trace's owner and root can control its recorder";
        let is_denied = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        let root = Directory::open(path).map_err(|error| match error.downcast_ref() {
            Some(cause) if is_denied(cause) => error.context(NOT_OURS),
            _ => error,
        })?;
        let error = match UnixStream::connect(address(&root)) {
            Ok(stream) => return Ok(stream),
            Err(error) if is_denied(&error) => bail!(NOT_OURS),
            Err(error) => error,
        };
        let path = show(path);
        let Ok(manifest) = Manifest::read(&root) else {
            bail!(
                "no recorder is writing to {path}; name the directory that was given to `tracer record -o`"
            );
        };
        if manifest.role.part.is_some() || manifest.role.incident.is_some() {
            bail!("{path} is only one part or incident; name the directory that holds it");
        }
        match manifest.state {
            TraceState::Recording if root.is_locked() => Err(error)
                .context(format!("the recorder of {path} accepts no commands; it may be ending")),
            TraceState::Recording => bail!("the recorder of {path} is not running: it was killed"),
            _ => bail!("the recorder of {path} is not running: the recording has ended"),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = self.0.remove_file(SOCKET);
    }
}
