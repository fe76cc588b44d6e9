//! Finding a cgroup that a user names, on v1, v2 and hybrid hosts.

mod tree;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
pub use tree::Tree;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hierarchy {
    Unified,
    /// A v1 hierarchy, by one of its controllers.
    Controller(String),
}

impl Hierarchy {
    /// The kernel's number for it.
    pub(super) fn number(&self) -> u32 {
        let Self::Controller(name) = self else { return 0 };
        let own = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let mut lines = own.lines().filter_map(|line| line.split_once(':'));
        let found =
            lines.find(|(_, rest)| rest.split(':').next().is_some_and(|list| has(list, name)));
        found.and_then(|(number, _)| number.parse().ok()).unwrap_or(u32::MAX)
    }
}

#[derive(Clone, Debug)]
pub struct Cgroup {
    pub hierarchy: Hierarchy,
    pub id: u64,
    pub directory: PathBuf,
}

struct Mount {
    /// `None` for a v1 hierarchy without a controller, which the programs cannot reach.
    hierarchy: Option<Hierarchy>,
    /// The group that is mounted, and where.
    root: PathBuf,
    directory: PathBuf,
}

/// The groups that `name` stands for. A path as `/proc/PID/cgroup` shows it can exist in several
/// hierarchies, and then stands for those that describe tasks, or else for the first.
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

/// Where the v1 hierarchy of a controller is mounted, if it has one.
pub(super) fn mount_of(controller: &str) -> Result<Option<PathBuf>> {
    let table = procfs::process::Process::myself().and_then(|own| own.mountinfo());
    let mut table = table.context("cannot read the mount table")?.into_iter();
    let found =
        table.find(|it| it.fs_type == "cgroup" && it.super_options.contains_key(controller));
    Ok(found.map(|mount| mount.mount_point))
}

pub(super) fn id_of(directory: &Path) -> Option<u64> {
    directory.metadata().ok().filter(|found| found.is_dir()).map(|found| found.ino())
}

impl Cgroup {
    /// As the kernel writes it. `None` if the root of its hierarchy is not mounted above it.
    pub(super) fn path(&self) -> Option<PathBuf> {
        let is_root = |directory: &&Path| {
            let kinds = [libc::CGROUP_SUPER_MAGIC as u32, libc::CGROUP2_SUPER_MAGIC as u32];
            id_of(directory) == Some(1)
                && rustix::fs::statfs(*directory)
                    .is_ok_and(|it| kinds.contains(&(it.f_type as u32)))
        };
        let root = self.directory.ancestors().find(is_root)?;
        Some(Path::new("/").join(self.directory.strip_prefix(root).ok()?))
    }

    /// Some of the processes that are in the group or below it now.
    pub fn members(&self) -> Vec<u32> {
        // Each container of a pod has files of its own, so none may crowd out the others.
        const OF_EACH: usize = 256;
        const ENOUGH: usize = 2048;
        let (mut pids, mut directories) = (Vec::new(), vec![self.directory.clone()]);
        while let Some(directory) = directories.pop().filter(|_| pids.len() < ENOUGH) {
            let list = std::fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
            pids.extend(
                list.lines()
                    .filter_map(|pid| pid.parse::<u32>().ok())
                    .filter(|&pid| pid != 0)
                    .take(OF_EACH),
            );
            let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
            directories.extend(entries.map(|entry| entry.path()).filter(|path| path.is_dir()));
        }
        pids
    }
}

/// Where `tasks.cgroup` comes from, in order of preference: quotas live with the CPU controller.
pub(super) fn describing_hierarchies() -> Vec<Hierarchy> {
    let own = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let v1_cpu = memberships(&own).any(|(controllers, _)| has(controllers, "cpu"));
    v1_cpu
        .then(|| Hierarchy::Controller("cpu".into()))
        .into_iter()
        .chain([Hierarchy::Unified])
        .collect()
}

/// A thread's group, chosen as the programs choose it. For when they cannot read its path.
pub fn of_thread(tid: u32) -> Option<String> {
    let text = tracer_format::text::from_bytes(&std::fs::read(format!("/proc/{tid}/cgroup")).ok()?);
    let below_root = |wanted: &str| {
        memberships(&text).find(|(controllers, path)| has(controllers, wanted) && *path != "/")
    };
    Some(below_root("cpu").or_else(|| below_root("")).map_or("/", |(_, path)| path).to_owned())
}

fn memberships(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
}

fn has(controllers: &str, wanted: &str) -> bool {
    controllers.split(',').any(|controller| controller == wanted)
}

fn mounts() -> Result<Vec<Mount>> {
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
