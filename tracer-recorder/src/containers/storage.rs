//! Reads the state of CRI-O and Podman. They share the library `containers/storage`, which lists
//! containers in `ROOT/DRIVER-containers/*.json` and gives each an OCI bundle in
//! `ROOT/DRIVER-containers/ID/userdata`.

use std::collections::HashMap;

use serde::Deserialize;

use super::cgroup_names;
use super::container::Container;
use super::files::{self, Files, Version};
use super::oci::Bundle;

#[derive(Clone, Deserialize)]
struct Listed {
    id: String,
    #[serde(default)]
    names: Vec<String>,
    /// A string that itself holds JSON.
    #[serde(default)]
    metadata: String,
}

/// A store's lists of containers, by path. A list can be long, so it is read only when it changes.
#[derive(Default)]
pub struct Lists(HashMap<String, (Version, HashMap<String, Listed>)>);

impl Lists {
    fn find(&mut self, files: &Files, path: &str, id: &str) -> Option<Listed> {
        let version = files.version(path)?;
        if self.0.get(path).is_none_or(|(known, _)| *known != version) {
            let listed = files.json::<Vec<Listed>>(path)?.into_iter().map(|it| (it.id.clone(), it));
            self.0.insert(path.into(), (version, listed.collect()));
        }
        self.0.get(path)?.1.get(id).cloned()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Metadata {
    image_name: String,
    /// Only CRI-O sets this field, which tells its containers from Podman's.
    pod_id: String,
}

/// Returns the `DRIVER-containers` directories, from `storage.conf` or the default paths.
pub fn directories(files: &Files) -> Vec<String> {
    let settings = files.text("/etc/containers/storage.conf").unwrap_or_default();
    let setting = |key: &str, usual: &str| {
        let pairs = settings.lines().filter_map(|line| line.split_once('='));
        let mut values = pairs.filter(|(name, _)| name.trim() == key);
        values.find_map(|(_, value)| value.split(['"', '\'']).nth(1)).unwrap_or(usual).to_owned()
    };
    let roots = match files.user {
        Some(_) => vec![".local/share/containers/storage".into()],
        None => vec![
            setting("graphroot", "/var/lib/containers/storage"),
            setting("runroot", "/run/containers/storage"),
        ],
    };
    let of_drivers = |root: String| {
        let names = files.subdirectories(&root).into_iter();
        names.filter(|name| name.ends_with("-containers")).map(move |name| format!("{root}/{name}"))
    };
    roots.into_iter().flat_map(of_drivers).collect()
}

fn bundle(files: &Files, directories: &[String], id: &str) -> Option<Bundle> {
    directories.iter().find_map(|place| Bundle::read(files, &format!("{place}/{id}/userdata")))
}

pub fn read_crio(files: &Files, id: &str) -> Option<Container> {
    let bundle = bundle(files, &directories(files), id)?;
    let labels = &bundle.annotations;
    labels.any(&["io.kubernetes.cri-o.Name"])?;
    Some(labels.of_kubelet(Container {
        name: labels.any(&["io.kubernetes.cri-o.Name"]),
        image: labels.any(&["io.kubernetes.cri-o.ImageName", "io.kubernetes.cri-o.Image"]),
        cgroups: bundle.cgroups(files),
        ..Container::default()
    }))
}

pub fn read_podman(files: &Files, known: &mut Lists, id: &str) -> Option<Container> {
    let directories = directories(files);
    // A container that was run with `--rm` is in the volatile list.
    let lists = |place| ["", "volatile-"].map(|kind| format!("{place}/{kind}containers.json"));
    let listed =
        directories.iter().flat_map(lists).find_map(|list| known.find(files, &list, id))?;
    let metadata: Metadata = serde_json::from_str(&listed.metadata).unwrap_or_default();
    if !metadata.pod_id.is_empty() {
        return None;
    }
    // A container has no bundle until it is first started, so its cgroup is then predicted.
    let usual = || {
        let places = match files.user {
            Some(_) => vec![format!("user.slice:libpod:{id}")],
            None => {
                vec![format!("machine.slice:libpod:{id}"), format!("/libpod_parent/libpod-{id}")]
            }
        };
        places.iter().filter_map(|place| cgroup_names::expand(place, files.user)).collect()
    };
    Some(Container {
        name: listed.names.first().and_then(|name| files::name(name)),
        image: files::name(&metadata.image_name),
        cgroups: bundle(files, &directories, id).map_or_else(usual, |bundle| bundle.cgroups(files)),
        ..Container::default()
    })
}
