//! Finds the cgroups that a user names.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::mounts::{Mount, mounts};
use super::{Cgroup, describing_hierarchies, id_of};

/// Returns the cgroups that `name` means. It is a directory, or a path as `/proc/PID/cgroup` shows
/// it. Such a path can exist in several hierarchies. It then means the cgroups in those that
/// `tasks.cgroup` comes from, or else the first one.
pub fn resolve(name: &Path) -> Result<Vec<Cgroup>> {
    let mounts = mounts()?;
    let group = |mount: &Mount, directory: PathBuf| {
        let id = id_of(&directory)?;
        Some(Cgroup { hierarchy: mount.hierarchy.clone()?, id, directory })
    };
    if let Ok(directory) = name.canonicalize()
        && let Some(mount) = mounts.iter().rfind(|mount| directory.starts_with(&mount.directory))
    {
        if mount.hierarchy.is_none() {
            bail!(
                "{} is in a cgroup v1 hierarchy with no controller, which cannot be a scope; name \
                 the group in the unified hierarchy or under a controller",
                name.display()
            );
        }
        let found = group(mount, directory);
        return found
            .map(|found| vec![found])
            .context(format!("{} is a file; name the cgroup's directory", name.display()));
    }

    let path = Path::new("/").join(name);
    let mut found: Vec<Cgroup> = Vec::new();
    for mount in &mounts {
        let inside = path.strip_prefix(&mount.root).ok().map(|rest| mount.directory.join(rest));
        let inside = inside.and_then(|directory| directory.canonicalize().ok());
        let inside = inside.filter(|directory| directory.starts_with(&mount.directory));
        found.extend(inside.and_then(|directory| group(mount, directory)));
    }
    let describing = describing_hierarchies();
    if found.iter().any(|group| describing.contains(&group.hierarchy)) {
        found.retain(|group| describing.contains(&group.hierarchy));
    } else {
        found.truncate(1);
    }
    if found.is_empty() {
        bail!(
            "there is no cgroup {}; give a directory under /sys/fs/cgroup, or a path as \
             /proc/PID/cgroup shows it",
            name.display()
        );
    }
    Ok(found)
}
