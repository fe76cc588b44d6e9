//! Docker keeps `DATA-ROOT/containers/ID/config.v2.json` from a container's creation to its removal.

use serde::Deserialize;

use super::files::{self, Files};
use super::oci::Labels;
use super::{Container, containerd, group};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Daemon {
    data_root: String,
    cgroup_parent: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    name: String,
    config: Config,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Config {
    image: String,
    labels: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct HostConfig {
    cgroup_parent: String,
}

fn daemon(files: &Files) -> Daemon {
    let directory = if files.user.is_some() { ".config" } else { "/etc" };
    files.json(&format!("{directory}/docker/daemon.json")).unwrap_or_default()
}

pub fn directories(files: &Files) -> Vec<String> {
    let configured = daemon(files).data_root;
    let roots = match files.user {
        Some(_) => vec![".local/share/docker"],
        None if configured.is_empty() => {
            vec!["/var/lib/docker", "/var/snap/docker/common/var-lib-docker"]
        }
        None => vec![configured.as_str()],
    };
    // With `userns-remap`, `setupDaemonRoot` adds a level named `UID.GID`.
    let is_ids = |name: &String| {
        name.split_once('.')
            .is_some_and(|(uid, gid)| [uid, gid].iter().all(|id| id.parse::<u32>().is_ok()))
    };
    let with_remapped = |root: &str| {
        let remapped = files.subdirectories(root).into_iter().filter(is_ids);
        Vec::from_iter(
            [root.to_owned()].into_iter().chain(remapped.map(|ids| format!("{root}/{ids}"))),
        )
    };
    roots.into_iter().flat_map(with_remapped).map(|root| format!("{root}/containers")).collect()
}

pub fn read(files: &Files, id: &str) -> Option<Container> {
    let usual = directories(files).into_iter();
    usual.into_iter().find_map(|place| read_in(files, &format!("{place}/{id}"), id)).or_else(|| {
        // Wherever the data root is, a running container has its `hostname` mounted from there.
        let (bundle, ending) =
            (containerd::bundle_of_docker(files, id)?, format!("/containers/{id}"));
        let mut directories = bundle.mounted().filter_map(|file| Some(file.rsplit_once('/')?.0));
        read_in(files, directories.find(|directory| directory.ends_with(&ending))?, id)
    })
}

fn read_in(files: &Files, directory: &str, id: &str) -> Option<Container> {
    let State { name, config } = files.json(&format!("{directory}/config.v2.json"))?;
    let host: HostConfig = files.json(&format!("{directory}/hostconfig.json")).unwrap_or_default();
    let parent = Some(host.cgroup_parent).filter(|parent| !parent.is_empty());
    let places = match parent.unwrap_or_else(|| daemon(files).cgroup_parent).as_str() {
        "" if files.user.is_some() => vec![format!("user.slice:docker:{id}")],
        "" => vec![format!("system.slice:docker:{id}"), format!("/docker/{id}")],
        slice if slice.ends_with(".slice") => vec![format!("{slice}:docker:{id}")],
        parent => vec![format!("/{}/{id}", parent.trim_matches('/'))],
    };
    Some(config.labels.of_kubelet(Container {
        name: files::name(name.trim_start_matches('/')),
        image: files::name(&config.image),
        groups: places.iter().filter_map(|place| group::expand(place, files.user)).collect(),
        ..Container::default()
    }))
}
