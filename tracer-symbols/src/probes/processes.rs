//! The traced processes, grouped by the files that they see. There may be thousands.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

use super::Identity;
use crate::untrusted::{Pid, Root};
use crate::{Region, maps};

/// Processes with one root and one set of mounts. Our own view may have none.
#[derive(Default)]
pub struct View {
    pids: Vec<Pid>,
    mappings: OnceCell<Vec<(Pid, Region)>>,
}

/// With no `pids`, our own view. Fails if none of them can be looked at.
pub fn views(pids: &[Pid]) -> io::Result<Vec<View>> {
    if pids.is_empty() {
        return Ok(vec![View::default()]);
    }
    let (mut views, mut failure) = (BTreeMap::<_, View>::new(), None);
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

impl View {
    pub fn is_empty(&self) -> bool {
        self.pids.is_empty()
    }

    /// It is not kept, since a host may have more containers than we have descriptors.
    pub fn root(&self) -> io::Result<Root> {
        // Any of them may have exited.
        let mut roots = self.pids.iter().map(|&pid| Root::of(pid));
        let first = roots.next().unwrap_or(Ok(Root::Ours));
        first.or_else(|error| roots.find(Result::is_ok).unwrap_or(Err(error)))
    }

    /// The executable mappings of files.
    pub fn mappings(&self) -> &[(Pid, Region)] {
        self.mappings.get_or_init(|| {
            let of = |&pid| maps::executable(pid).into_iter().map(move |region| (pid, region));
            self.pids.iter().flat_map(of).filter(|(_, region)| region.path.is_absolute()).collect()
        })
    }
}

/// It may say so wrongly of a file on another disk with the same inode number.
pub fn runs(pid: Pid, file: &Identity) -> bool {
    maps::executable(pid).iter().any(|region| file.may_be(region))
}

/// Whether the process has loaded the file, and yet does not map the code at one of these offsets.
pub fn has_moved(
    pid: Pid,
    file: &Identity,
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
