//! Reads a Docker daemon's `daemon.json`.

use serde::Deserialize;

use super::files::Files;

/// The settings of a Docker daemon that say where its containers are, from `daemon.json` or its
/// flags.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct DaemonConfig {
    #[serde(alias = "graph")]
    pub data_root: Option<String>,
    pub cgroup_parent: Option<String>,
}

impl DaemonConfig {
    pub fn read(files: &Files, path: &str) -> Self {
        let Self { data_root, cgroup_parent } = files.json(path).unwrap_or_default();
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        Self { data_root: given(data_root), cgroup_parent: given(cgroup_parent) }
    }

    /// Returns the directories in which each container has a subdirectory.
    pub fn directories(&self, files: &Files) -> Vec<String> {
        let Some(root) = &self.data_root else { return Vec::new() };
        // With `userns-remap`, Docker's `setupDaemonRoot` adds a level named `UID.GID`.
        let is_ids = |name: &String| {
            name.split_once('.')
                .is_some_and(|(uid, gid)| [uid, gid].iter().all(|id| id.parse::<u32>().is_ok()))
        };
        let remapped = files.subdirectories(root).into_iter().filter(is_ids);
        let roots = [root.clone()].into_iter().chain(remapped.map(|ids| format!("{root}/{ids}")));
        roots.map(|root| format!("{root}/containers")).collect()
    }
}
