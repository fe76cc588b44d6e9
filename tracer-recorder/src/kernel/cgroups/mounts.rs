//! Where the cgroup hierarchies are mounted.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::hierarchy::{Hierarchy, memberships};

pub(super) struct Mount {
    /// This is `None` for a v1 hierarchy without a controller, which the eBPF programs cannot
    /// reach.
    pub hierarchy: Option<Hierarchy>,
    /// The path of the cgroup that is mounted, and its mount point.
    pub root: PathBuf,
    pub directory: PathBuf,
}

pub(super) fn mounts() -> Result<Vec<Mount>> {
    let own = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mut controllers: Vec<_> = memberships(&own).flat_map(|(list, _)| list.split(',')).collect();
    controllers.retain(|name| !name.is_empty() && !name.starts_with("name="));
    controllers.sort_by_key(|name| *name != "cpu");
    let table = procfs::process::Process::myself().and_then(|own| own.mountinfo());
    let mut mounts = Vec::new();
    for mount in table.context("cannot read the mount table")? {
        let hierarchy = match mount.fs_type.as_str() {
            "cgroup2" => Some(Hierarchy::Unified),
            "cgroup" => controllers
                .iter()
                .find(|name| mount.super_options.contains_key(**name))
                .map(|name| Hierarchy::Controller((*name).into())),
            _ => continue,
        };
        mounts.push(Mount { hierarchy, root: mount.root.into(), directory: mount.mount_point });
    }
    Ok(mounts)
}

/// Returns where the v1 hierarchy of a controller is mounted, if it has one.
pub(in crate::kernel) fn mount_of(controller: &str) -> Result<Option<PathBuf>> {
    let table = procfs::process::Process::myself().and_then(|own| own.mountinfo());
    let mut table = table.context("cannot read the mount table")?.into_iter();
    let found =
        table.find(|it| it.fs_type == "cgroup" && it.super_options.contains_key(controller));
    Ok(found.map(|mount| mount.mount_point))
}
