//! Reads an OCI bundle's `config.json`, and the labels that the kubelet gives every container.

use std::collections::HashMap;

use serde::Deserialize;
use tracer_format::schema::Name;

use super::cgroup_names;
use super::container::Container;
use super::files::{self, Files};

/// A container's labels or annotations. They are optional because Go writes an empty map as `null`.
#[derive(Default, Deserialize)]
pub struct Labels(Option<HashMap<String, String>>);

impl Labels {
    /// Returns the value of the first of these keys that has one.
    pub fn any(&self, keys: &[&str]) -> Option<Name> {
        keys.iter().find_map(|key| files::name(self.0.as_ref()?.get(*key)?))
    }

    /// Returns `container` with the names that the kubelet knows it by, if it is in a pod.
    pub fn of_kubelet(&self, container: Container) -> Container {
        let Some(pod) = self.any(&["io.kubernetes.pod.name"]) else { return container };
        Container {
            name: self.any(&["io.kubernetes.container.name"]).or(container.name),
            pod: Some(pod),
            namespace: self.any(&["io.kubernetes.pod.namespace"]),
            ..container
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Bundle {
    pub annotations: Labels,
    mounts: Vec<Mount>,
    linux: Linux,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mount {
    source: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Linux {
    cgroups_path: String,
}

impl Bundle {
    pub fn read(files: &Files, directory: &str) -> Option<Self> {
        files.json(&format!("{directory}/config.json"))
    }

    pub fn cgroups(&self, files: &Files) -> Vec<String> {
        cgroup_names::expand(&self.linux.cgroups_path, files.user).into_iter().collect()
    }

    pub fn mounted(&self) -> impl Iterator<Item = &str> {
        self.mounts.iter().map(|mount| mount.source.as_str())
    }
}
