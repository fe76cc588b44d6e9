//! The cgroup hierarchy that `tasks.cgroup` comes from, as far as this process can reach it.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

use super::mounts::mounts;
use super::{Cgroup, Hierarchy, describing_hierarchies, id_of};

/// A walk ends after this many cgroups.
const MAX_GROUPS: usize = 1 << 17;

pub struct Tree {
    pub hierarchy: Hierarchy,
    /// The path of the cgroup that is mounted, and its mount point.
    root: PathBuf,
    directory: PathBuf,
}

impl Tree {
    /// Finds the mount that shows the largest part of that hierarchy.
    pub fn describing() -> Result<Self> {
        let mounts = mounts()?;
        // The host's hierarchy, mounted into a cgroup namespace, has a root like `/../..`.
        let height = |root: &Path| -> i32 {
            let step = |part| match part {
                Component::ParentDir => 1,
                Component::Normal(_) => -1,
                _ => 0,
            };
            root.components().map(step).sum()
        };
        let widest = describing_hierarchies().into_iter().find_map(|hierarchy| {
            let of_it = mounts.iter().filter(|mount| mount.hierarchy.as_ref() == Some(&hierarchy));
            let mount = of_it.max_by_key(|mount| height(&mount.root))?;
            let root = mount.root.components().filter(|part| *part != Component::ParentDir);
            Some(Self { hierarchy, root: root.collect(), directory: mount.directory.clone() })
        });
        widest.context(
            "no cgroup hierarchy is mounted; in a container, mount the host's /sys/fs/cgroup",
        )
    }

    /// Returns the cgroup with this path. Its id is 0 if it does not exist.
    pub fn group(&self, path: &str) -> Option<Cgroup> {
        let directory = self.directory.join(Path::new(path).strip_prefix(&self.root).ok()?);
        let id = id_of(&directory).unwrap_or(0);
        Some(Cgroup { hierarchy: self.hierarchy.clone(), id, directory })
    }

    /// Calls `visit` with the path of each cgroup, and descends below a cgroup only if it returns
    /// true.
    pub fn walk(&self, mut visit: impl FnMut(&str) -> bool) {
        let mut pending = vec![(self.root.clone(), self.directory.clone())];
        for _ in 0..MAX_GROUPS {
            let Some((path, directory)) = pending.pop() else { return };
            if path.to_str().is_some_and(&mut visit) {
                let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
                let groups = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
                pending.extend(groups.map(|entry| (path.join(entry.file_name()), entry.path())));
            }
        }
    }
}
