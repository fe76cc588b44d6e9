//! Finds the file behind a mapping, and proves that it is that file.

use std::io;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;

use super::open_binary::OpenBinary;
use crate::live::mapping::{MappingProcess, Region};
use crate::live::{clock, maps};
use crate::untrusted::{Root, UnopenedFile};
use tracer_format::schema::Nanos;

const BTRFS: u32 = libc::BTRFS_SUPER_MAGIC as u32;
const OVERLAYFS: u32 = libc::OVERLAYFS_SUPER_MAGIC as u32;

pub(crate) struct Located {
    pub binary: OpenBinary,
    /// When the file was created or last changed, by the clock of the records, to within a timer
    /// tick.
    pub changed: Option<Nanos>,
    /// On btrfs, a file's snapshots share the device and inode that a mapping shows.
    pub may_have_snapshots: bool,
}

pub(crate) enum Missing {
    NoDescriptors,
    NotFound,
}

/// A way to reach a mapped file. They are tried in this order.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// The link in `/proc/PID/map_files`.
    Mapping,
    /// The mapping's path, within the process's root.
    ProcessRoot,
    /// The link `/proc/PID/exe`.
    Executable,
    /// The mapping's path, within the root of another process of the same container.
    PeerRoot,
    /// The mapping's path, within the recorder's root.
    OurRoot,
}

impl Route {
    const ALL: [Self; 5] =
        [Self::Mapping, Self::ProcessRoot, Self::Executable, Self::PeerRoot, Self::OurRoot];

    fn follow(
        self,
        MappingProcess { pid, container_peer, .. }: MappingProcess,
        region: &Region,
    ) -> io::Result<UnopenedFile> {
        let path = maps::path(region);
        match self {
            Self::Mapping => UnopenedFile::at(maps::link(pid, region)),
            Self::ProcessRoot => UnopenedFile::in_root(Some(pid), path),
            Self::Executable => UnopenedFile::at(format!("/proc/{}/exe", pid.0)),
            Self::PeerRoot => {
                UnopenedFile::in_root(Some(container_peer.ok_or(io::ErrorKind::NotFound)?), path)
            }
            Self::OurRoot => UnopenedFile::in_root(None, path),
        }
    }
}

pub(crate) fn locate(mapper: MappingProcess, region: &Region) -> Result<Located, Missing> {
    for route in Route::ALL {
        match attempt(route, mapper, region) {
            Ok(Some(located)) => return Ok(located),
            Err(error)
                if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) =>
            {
                return Err(Missing::NoDescriptors);
            }
            _ => {}
        }
    }
    Err(Missing::NotFound)
}

/// Returns the file's ctime by the clock of the records. Returns `None` for a time in the future,
/// which another clock must have given.
fn changed(found: &UnopenedFile) -> Option<Nanos> {
    let seconds = found.metadata.ctime().saturating_mul(1_000_000_000);
    let ts = seconds.saturating_add(found.metadata.ctime_nsec());
    Some(ts.saturating_sub(clock::realtime_offset())).filter(|&ts| ts <= clock::now() as Nanos)
}

/// Follows one route. Returns `None` if it leads to a file that cannot be proven to be the mapped
/// one.
fn attempt(route: Route, mapper: MappingProcess, region: &Region) -> io::Result<Option<Located>> {
    let found = route.follow(mapper, region)?;
    let wanted = region.identity;
    let device = found.metadata.dev();
    let inode = found.metadata.ino();
    let changed = changed(&found);
    let file_system = found.file_system();
    let exact = (device, inode) == (rustix::fs::makedev(wanted.major, wanted.minor), wanted.inode);
    // `btrfs_getattr` and `ovl_getattr` report a device of their own, and overlayfs may put a layer
    // in the inode's high bits.
    let is_remapped =
        matches!(file_system, Some(BTRFS | OVERLAYFS)) && inode as u32 == wanted.inode as u32;
    let is_mapped = || {
        let now = maps::executable(mapper.pid);
        now.iter().any(|now| now.start == region.start && now.identity.may_be(&wanted))
    };
    let proven = match route {
        // A file that an overlay has copied up keeps its old number for `stat`.
        Route::Mapping => exact || is_remapped || is_mapped(),
        // Once the mapping is gone, the file can be rewritten, or a new one can get its inode.
        _ => (exact || is_remapped) && (changed.is_none_or(|ts| ts <= mapper.ts) || is_mapped()),
    };
    if !proven {
        return Ok(None);
    }
    let root = match route {
        Route::PeerRoot => {
            mapper.container_peer.and_then(|container_peer| Root::of(container_peer).ok())
        }
        // A process that has exited is taken to have had our root only if its file was found there.
        _ => Root::of(mapper.pid).ok().or((route == Route::OurRoot).then_some(Root::Ours)),
    };
    let binary = OpenBinary::new(found.open()?, root)?;
    let same_generation =
        wanted.generation.zip(binary.version.generation).is_none_or(|(a, b)| a == b);
    Ok(same_generation.then_some(Located {
        binary,
        changed,
        may_have_snapshots: file_system == Some(BTRFS),
    }))
}
