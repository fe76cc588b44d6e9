//! Finds the file behind a mapping, and proves that it is that file.

use std::io;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;

use super::binary::Binary;
use super::{MappingProcess, Region, maps};
use crate::clock;
use crate::untrusted::{Found, Root};
use tracer_format::schema::Nanos;

const BTRFS: u32 = libc::BTRFS_SUPER_MAGIC as u32;
const OVERLAYFS: u32 = libc::OVERLAYFS_SUPER_MAGIC as u32;

pub struct Located {
    pub binary: Binary,
    /// When it was made or last changed, by the clock of the records, to within a tick.
    pub changed: Option<Nanos>,
    /// On btrfs, a file's snapshots share the device and inode that a mapping shows.
    pub may_have_snapshots: bool,
}

pub enum Missing {
    NoDescriptors,
    NotFound,
}

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Mapping,
    TheirRoot,
    Executable,
    RootBeside,
    OurRoot,
}

impl Route {
    const ALL: [Self; 5] =
        [Self::Mapping, Self::TheirRoot, Self::Executable, Self::RootBeside, Self::OurRoot];

    fn follow(
        self,
        MappingProcess { pid, beside, .. }: MappingProcess,
        region: &Region,
    ) -> io::Result<Found> {
        let path = maps::path(region);
        match self {
            Self::Mapping => Found::at(maps::link(pid, region)),
            Self::TheirRoot => Found::in_root(Some(pid), path),
            Self::Executable => Found::at(format!("/proc/{}/exe", pid.0)),
            Self::RootBeside => Found::in_root(Some(beside.ok_or(io::ErrorKind::NotFound)?), path),
            Self::OurRoot => Found::in_root(None, path),
        }
    }
}

pub fn locate(mapper: MappingProcess, region: &Region) -> Result<Located, Missing> {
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

/// `None` for a time that is still to come, which another clock must have given.
fn changed(found: &Found) -> Option<Nanos> {
    let seconds = found.metadata.ctime().saturating_mul(1_000_000_000);
    let ts = seconds.saturating_add(found.metadata.ctime_nsec());
    Some(ts.saturating_sub(clock::realtime_offset())).filter(|&ts| ts <= clock::now() as Nanos)
}

fn attempt(route: Route, mapper: MappingProcess, region: &Region) -> io::Result<Option<Located>> {
    let (found, wanted) = (route.follow(mapper, region)?, region.identity);
    let (device, inode, changed) = (found.metadata.dev(), found.metadata.ino(), changed(&found));
    let file_system = found.file_system();
    let exact = (device, inode) == (rustix::fs::makedev(wanted.major, wanted.minor), wanted.inode);
    // `btrfs_getattr` and `ovl_getattr` report a device of their own, and overlayfs may put a layer
    // in the inode's high bits.
    let disguised =
        matches!(file_system, Some(BTRFS | OVERLAYFS)) && inode as u32 == wanted.inode as u32;
    let is_mapped = || {
        let now = maps::executable(mapper.pid);
        now.iter().any(|now| now.start == region.start && now.identity.may_be(&wanted))
    };
    let proven = match route {
        // A file that an overlay has copied up keeps its old number for `stat`.
        Route::Mapping => exact || disguised || is_mapped(),
        // Once the mapping is gone, the file can be rewritten, or a new one can get its inode.
        _ => (exact || disguised) && (changed.is_none_or(|ts| ts <= mapper.ts) || is_mapped()),
    };
    if !proven {
        return Ok(None);
    }
    let root = match route {
        Route::RootBeside => mapper.beside.and_then(|beside| Root::of(beside).ok()),
        // A process that has gone is taken to have had our root only if its file is there.
        _ => Root::of(mapper.pid).ok().or((route == Route::OurRoot).then_some(Root::Ours)),
    };
    let binary = Binary::new(found.open()?, root)?;
    let is_it = wanted.generation.zip(binary.version.generation).is_none_or(|(a, b)| a == b);
    Ok(is_it.then_some(Located { binary, changed, may_have_snapshots: file_system == Some(BTRFS) }))
}
