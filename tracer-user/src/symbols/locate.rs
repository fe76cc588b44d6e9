//! Finds the file behind a mapping, and proves that it is that file.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use rustix::io::Errno;

use super::binary::Binary;
use super::{FileIdentity, Region, maps};
use crate::foreign::{Found, Pid, Root};

const BTRFS: u32 = libc::BTRFS_SUPER_MAGIC as u32;
const OVERLAYFS: u32 = libc::OVERLAYFS_SUPER_MAGIC as u32;
/// The longest that a mapping is taken to have waited before it is reported to us.
const REPORT_DELAY: Duration = Duration::from_secs(1);

pub struct Located {
    pub binary: Binary,
    pub changed: SystemTime,
    /// On btrfs, the subvolume. Snapshots share the device and inode that a mapping shows.
    pub subvolume: Option<u64>,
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
    OurRoot,
}

impl Route {
    fn follow(self, pid: Pid, region: &Region) -> io::Result<Found> {
        match self {
            Self::Mapping => Found::at(maps::link(pid, region)),
            Self::TheirRoot => Found::in_root(Some(pid), maps::path(region)),
            Self::Executable => Found::at(format!("/proc/{}/exe", pid.0)),
            Self::OurRoot => Found::in_root(None, maps::path(region)),
        }
    }
}

/// The file that `pid` was reported, at `seen`, to have mapped.
pub fn locate(pid: Pid, region: &Region, seen: SystemTime) -> Result<Located, Missing> {
    for route in [Route::Mapping, Route::TheirRoot, Route::Executable, Route::OurRoot] {
        match attempt(route, pid, region, seen) {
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

/// The btrfs subvolume of the mapped file, while the process lives.
pub fn subvolume(pid: Pid, region: &Region) -> Option<u64> {
    let metadata = std::fs::metadata(maps::link(pid, region));
    let metadata =
        metadata.or_else(|_| Route::TheirRoot.follow(pid, region).map(|found| found.metadata));
    Some(metadata.ok()?.dev())
}

/// Whether a file last changed at `changed` was already there for a mapping reported at `seen`.
pub fn predates(changed: SystemTime, seen: SystemTime) -> bool {
    seen.duration_since(changed).is_ok_and(|age| age > REPORT_DELAY)
}

fn attempt(
    route: Route,
    pid: Pid,
    region: &Region,
    seen: SystemTime,
) -> io::Result<Option<Located>> {
    let found = route.follow(pid, region)?;
    let since_epoch = Duration::from_secs(found.metadata.ctime().try_into().unwrap_or(0))
        .saturating_add(Duration::from_nanos(found.metadata.ctime_nsec().try_into().unwrap_or(0)));
    let changed = SystemTime::UNIX_EPOCH.checked_add(since_epoch).unwrap_or(seen);
    let mut subvolume = None;
    if let FileIdentity::Inode { major, minor, inode } = region.identity {
        let (device, number) = (found.metadata.dev(), found.metadata.ino());
        let file_system = found.file_system();
        let exact = (device, number) == (rustix::fs::makedev(major, minor), inode);
        // `btrfs_getattr` and `ovl_getattr` report a device of their own, and overlayfs may put a
        // layer in the inode's high bits. The rest proves enough only where the process led us.
        let disguised = matches!(file_system, Some(BTRFS | OVERLAYFS))
            && matches!(route, Route::Mapping | Route::TheirRoot)
            && number as u32 == inode as u32;
        // A mapping keeps its inode from being reused. Once it is gone, a new file may have it.
        let mapped = || maps::executable(pid).iter().any(|now| now.identity == region.identity);
        if !((exact || disguised)
            && (route == Route::Mapping || predates(changed, seen) || mapped()))
        {
            return Ok(None);
        }
        subvolume = (file_system == Some(BTRFS)).then_some(device);
    }
    // A process that has gone is taken to have had our root only if its file is there.
    let root = Root::of(pid).ok().or((route == Route::OurRoot).then_some(Root::Ours));
    let binary = Binary::new(found.open()?, root)?;
    let matches = match &region.identity {
        FileIdentity::BuildId(wanted) => binary.version.build_id.as_ref() == Some(wanted),
        FileIdentity::Inode { .. } => true,
    };
    Ok(matches.then_some(Located { binary, changed, subvolume }))
}
