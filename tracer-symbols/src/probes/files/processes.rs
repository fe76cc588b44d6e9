//! Groups the traced processes by the files that they see, since there may be thousands of them.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

use super::identity::InodeIdentity;
use crate::live::mapping::Region;
use crate::live::maps;
use crate::untrusted::{Pid, Root};

/// Processes that share one root and one mount namespace. A view without processes is the
/// recorder's own.
#[derive(Default)]
pub(crate) struct MountView {
    pids: Vec<Pid>,
    mappings: OnceCell<Vec<(Pid, Region)>>,
}

/// Groups `pids` into views, or returns the recorder's own view if there are none. It fails if none
/// of the processes can be inspected.
pub(crate) fn views(pids: &[Pid]) -> io::Result<Vec<MountView>> {
    if pids.is_empty() {
        return Ok(vec![MountView::default()]);
    }
    let (mut views, mut failure) = (BTreeMap::<_, MountView>::new(), None);
    for &pid in pids {
        let identity = |link: &str| {
            fs::metadata(format!("/proc/{}/{link}", pid.0)).map(|found| (found.dev(), found.ino()))
        };
        match identity("root") {
            Ok(root) => views.entry((root, identity("ns/mnt").ok())).or_default().pids.push(pid),
            Err(error) => failure = Some(error),
        }
    }
    match failure {
        Some(error) if views.is_empty() => Err(error),
        _ => Ok(views.into_values().collect()),
    }
}

impl MountView {
    pub(crate) fn is_empty(&self) -> bool {
        self.pids.is_empty()
    }

    /// Opens the view's root. The descriptor is not kept, since a host may have more containers
    /// than we have descriptors.
    pub(crate) fn root(&self) -> io::Result<Root> {
        // Any of the processes may have exited.
        let mut roots = self.pids.iter().map(|&pid| Root::of(pid));
        let first = roots.next().unwrap_or(Ok(Root::Ours));
        first.or_else(|error| roots.find(Result::is_ok).unwrap_or(Err(error)))
    }

    /// Returns the processes' executable mappings of files.
    pub(crate) fn mappings(&self) -> &[(Pid, Region)] {
        self.mappings.get_or_init(|| {
            let of = |&pid| maps::executable(pid).into_iter().map(move |region| (pid, region));
            self.pids.iter().flat_map(of).filter(|(_, region)| region.path.is_absolute()).collect()
        })
    }
}

/// Returns whether the process maps the file as code. A file on another disk with the same inode
/// number gives a false positive.
pub fn runs(pid: Pid, file: &InodeIdentity) -> bool {
    maps::executable(pid).iter().any(|region| file.may_be(region))
}

/// Returns whether the process has loaded the file and yet does not map the code at one of these
/// offsets, which means that it has moved that code.
pub fn has_moved(
    pid: Pid,
    file: &InodeIdentity,
    path: &Path,
    mut offsets: impl Iterator<Item = u64>,
) -> bool {
    let is_it = |map: &MemoryMap| {
        file.may_have(map.inode)
            && matches!(&map.pathname, MMapPath::Path(mapped) if mapped.file_name() == path.file_name())
    };
    let maps = Process::new(pid.0 as i32).and_then(|process| process.maps());
    let maps = Vec::from_iter(maps.into_iter().flatten().filter(is_it));
    let holds = |map: &MemoryMap, offset| {
        (map.offset..map.offset + (map.address.1 - map.address.0)).contains(&offset)
    };
    // A program that only reads the file has no data segment of it.
    maps.iter().any(|map| map.offset > 0 && map.perms.contains(MMPermissions::WRITE))
        && offsets.any(|offset| !maps.iter().any(|map| holds(map, offset)))
}
