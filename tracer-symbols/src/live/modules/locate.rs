//! Finds the file behind a mapping, and proves that it is that file.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::Errno;

use super::open_binary::OpenBinary;
use super::overlay;
use crate::live::mapping::{MappingProcess, Region};
use crate::live::{clock, maps};
use crate::untrusted::{Pid, Root, UnopenedFile};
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
    /// The path as the process sees it, if the mapping has another.
    pub seen_path: Option<PathBuf>,
}

pub(crate) enum Missing {
    NoDescriptors,
    NotFound,
    /// The file changed after the mapping was made. What it holds now is only known to have been
    /// there from this time on.
    InDoubtUntil(Nanos),
}

/// A way to reach a mapped file. They are tried in this order.
#[derive(Clone, Copy)]
enum Route<'a> {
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
    /// The process's program, which has been held since it started.
    Held(&'a UnopenedFile),
}

impl Route<'_> {
    const BY_NAME: [Self; 5] =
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
            Self::Held(file) => file.again(),
        }
    }
}

pub(crate) fn locate(mapper: MappingProcess, region: &Region) -> Result<Located, Missing> {
    locate_among(&[], mapper, region)
}

/// Like [`locate`], with the programs that the process has run as further candidates.
pub(crate) fn locate_among(
    programs: &[Arc<UnopenedFile>],
    mapper: MappingProcess,
    region: &Region,
) -> Result<Located, Missing> {
    let by_name = Route::BY_NAME.into_iter().map(|route| attempt(route, mapper, region));
    let in_layer = std::iter::once_with(|| on_overlay(mapper, region).ok_or(Missing::NotFound));
    // A held file comes last, since it tells neither the process's root nor its path.
    let held = programs.iter().map(|file| attempt(Route::Held(file), mapper, region));
    let mut results = by_name.chain(in_layer).chain(held);
    results.find(|it| !matches!(it, Err(Missing::NotFound))).unwrap_or(Err(Missing::NotFound))
}

/// Takes the mapping's path for one within a layer, and looks below each overlay's mount point.
fn on_overlay(mapper: MappingProcess, region: &Region) -> Option<Located> {
    // Our own mounts include the roots of containers, at paths that those do not see.
    let ours = mapper.container.is_none().then(Pid::own);
    let views = [
        (Route::ProcessRoot, Some(mapper.pid)),
        (Route::PeerRoot, mapper.container_peer),
        (Route::OurRoot, ours),
    ];
    views.into_iter().find_map(|(route, pid)| {
        let paths = overlay::mounted_paths(pid?, maps::path(region));
        let mut found = paths.into_iter().filter_map(|path| {
            let region = Region { path, ..region.clone() };
            Some((attempt(route, mapper, &region).ok()?, region.path))
        });
        let (located, path) = found.next()?;
        // If two mounts show the file, nothing tells which of them the process used.
        Some(Located { seen_path: found.next().is_none().then_some(path), ..located })
    })
}

impl From<io::Error> for Missing {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::MFILE | Errno::NFILE) => Self::NoDescriptors,
            _ => Self::NotFound,
        }
    }
}

/// Returns a file's time by the clock of the records. Returns `None` for a time in the future, which
/// another clock must have given.
fn record_time(seconds: i64, nanos: i64) -> Option<Nanos> {
    let ts = seconds.saturating_mul(1_000_000_000).saturating_add(nanos);
    Some(ts.saturating_sub(clock::realtime_offset())).filter(|&ts| ts <= clock::now() as Nanos)
}

/// Follows one route, and returns its file if that can be proven to be the mapped one.
fn attempt(route: Route, mapper: MappingProcess, region: &Region) -> Result<Located, Missing> {
    let found = route.follow(mapper, region)?;
    let wanted = region.identity;
    let status = &found.metadata;
    let inode = status.ino();
    let changed = record_time(status.ctime(), status.ctime_nsec());
    let changed_later = changed.filter(|&ts| ts > mapper.ts);
    let file_system = found.file_system();
    let exact =
        (status.dev(), inode) == (rustix::fs::makedev(wanted.major, wanted.minor), wanted.inode);
    // `btrfs_getattr` and `ovl_getattr` report a device of their own, and overlayfs may put a layer
    // in the inode's high bits.
    let is_remapped =
        matches!(file_system, Some(BTRFS | OVERLAYFS)) && inode as u32 == wanted.inode as u32;
    let is_link_to_overlay =
        matches!(route, Route::Mapping | Route::Executable) && file_system == Some(OVERLAYFS);
    let seen_path = is_link_to_overlay
        .then(|| overlay::seen_path(mapper.pid, &found, maps::path(region)))
        .flatten();
    let is_mapped = || {
        let now = maps::executable(mapper.pid);
        now.iter().any(|now| now.start == region.start && now.identity.may_be(&wanted))
    };
    // From Linux 6.8 to 6.17, only perf has the number of the file in the layer.
    let is_at_path_in_layer = || {
        let in_layer = maps::path(region).strip_prefix("/").unwrap_or(maps::path(region));
        let is_there = |path: PathBuf| maps::undeleted(&path).ends_with(in_layer);
        is_link_to_overlay && changed_later.is_none() && found.path().is_ok_and(is_there)
    };
    let proven = match route {
        // A file that an overlay has copied up keeps its old number for `stat`.
        Route::Mapping => exact || is_remapped || is_at_path_in_layer() || is_mapped(),
        // No other file can get the inode of one that is held.
        Route::Held(_) => exact || is_remapped,
        // Once the mapping is gone, the file can be rewritten, or a new one can get its inode.
        _ => (exact || is_remapped) && (changed_later.is_none() || is_mapped()),
    };
    if !proven {
        return Err(Missing::NotFound);
    }
    // A library that is unloaded, rewritten and loaded again has the same inode and often the same
    // address. A writer can set the mtime back, so only a deletion explains a new ctime.
    let was_only_deleted = || {
        let written = record_time(status.mtime(), status.mtime_nsec());
        status.nlink() == 0 && written.is_none_or(|ts| ts <= mapper.ts)
    };
    if let Some(ts) = changed_later.filter(|_| !was_only_deleted()) {
        return Err(Missing::InDoubtUntil(ts + clock::file_tick()));
    }
    let root = match route {
        Route::PeerRoot => {
            mapper.container_peer.and_then(|container_peer| Root::of(container_peer).ok())
        }
        // A process that has exited is taken to have had our root only if its file was found there.
        _ => Root::of(mapper.pid).ok().or(matches!(route, Route::OurRoot).then_some(Root::Ours)),
    };
    let binary = OpenBinary::new(found.open()?, root)?;
    if wanted.generation.zip(binary.version.generation).is_some_and(|(a, b)| a != b) {
        return Err(Missing::NotFound);
    }
    Ok(Located { binary, changed, may_have_snapshots: file_system == Some(BTRFS), seen_path })
}
