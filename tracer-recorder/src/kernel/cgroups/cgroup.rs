//! One cgroup, identified by its directory.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Hierarchy;

#[derive(Clone, Debug)]
pub struct Cgroup {
    pub hierarchy: Hierarchy,
    pub id: u64,
    pub directory: PathBuf,
}

impl Cgroup {
    /// Returns the cgroup's path as the kernel writes it, or `None` if the root of its hierarchy is
    /// not mounted above it.
    pub(in crate::kernel) fn path(&self) -> Option<PathBuf> {
        let is_root = |directory: &&Path| {
            let kinds = [libc::CGROUP_SUPER_MAGIC as u32, libc::CGROUP2_SUPER_MAGIC as u32];
            id_of(directory) == Some(1)
                && rustix::fs::statfs(*directory)
                    .is_ok_and(|it| kinds.contains(&(it.f_type as u32)))
        };
        let root = self.directory.ancestors().find(is_root)?;
        Some(Path::new("/").join(self.directory.strip_prefix(root).ok()?))
    }

    /// Returns some of the processes that are now in the cgroup or below it.
    pub fn members(&self) -> Vec<u32> {
        // Each container of a pod has its own files, so no single cgroup may use up the limit.
        const MAX_PER_CGROUP: usize = 256;
        const MAX_PIDS: usize = 2048;
        let mut pids = Vec::new();
        let mut directories = vec![self.directory.clone()];
        while pids.len() < MAX_PIDS
            && let Some(directory) = directories.pop()
        {
            let list = std::fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
            pids.extend(
                list.lines()
                    .filter_map(|pid| pid.parse::<u32>().ok())
                    .filter(|&pid| pid != 0)
                    .take(MAX_PER_CGROUP),
            );
            let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
            directories.extend(entries.map(|entry| entry.path()).filter(|path| path.is_dir()));
        }
        pids
    }
}

/// Returns a cgroup's id, which is the inode of its directory, or `None` if it does not exist.
pub(in crate::kernel) fn id_of(directory: &Path) -> Option<u64> {
    directory.metadata().ok().filter(|found| found.is_dir()).map(|found| found.ino())
}
