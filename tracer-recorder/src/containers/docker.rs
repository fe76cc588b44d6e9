//! Reads Docker's state. It keeps `DATA-ROOT/containers/ID/config.v2.json` from a container's
//! creation to its removal.

use serde::Deserialize;

use super::container::Container;
use super::daemons::Daemons;
use super::docker_config::DaemonConfig;
use super::files::{self, Files};
use super::oci::Labels;
use super::{cgroup_names, containerd};

/// The configuration file and the data root of the usual installation, and of the snap.
const SYSTEM_PATHS: [(&str, &str); 2] = [
    ("/etc/docker/daemon.json", "/var/lib/docker"),
    ("/var/snap/docker/current/config/daemon.json", "/var/snap/docker/common/var-lib-docker"),
];
/// The configuration file and the data root of a rootless daemon, relative to its user's home.
const ROOTLESS_PATHS: [(&str, &str); 1] = [(".config/docker/daemon.json", ".local/share/docker")];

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

/// Returns what the configuration files say, for a daemon that is not running or cannot be
/// inspected.
fn installed(files: &Files) -> Vec<DaemonConfig> {
    let read = |&(path, usual): &(&str, &str)| {
        let DaemonConfig { data_root, cgroup_parent } = DaemonConfig::read(files, path);
        let data_root = data_root.and_then(|root| files.own_path(&root));
        DaemonConfig { data_root: data_root.or(Some(usual.into())), cgroup_parent }
    };
    if files.user.is_some() { &ROOTLESS_PATHS[..] } else { &SYSTEM_PATHS }
        .iter()
        .map(read)
        .collect()
}

/// Visits the directories that hold containers until `visit` returns a value. Those of running
/// daemons come first, since a data root that was moved may have left a stale copy.
pub fn find_in_directories<T>(
    files: &Files,
    daemons: &mut Daemons,
    mut visit: impl FnMut(&Files, &str, &DaemonConfig) -> Option<T>,
) -> Option<T> {
    let mut search = |files: &Files, settings: &DaemonConfig| {
        settings.directories(files).iter().find_map(|directory| visit(files, directory, settings))
    };
    let running =
        daemons.of(files.user).iter().find_map(|(files, settings)| search(files, settings));
    running.or_else(|| installed(files).iter().find_map(|settings| search(files, settings)))
}

pub fn read(files: &Files, daemons: &mut Daemons, id: &str) -> Option<Container> {
    let found = find_in_directories(files, daemons, |files, directory, settings| {
        read_in(files, &format!("{directory}/{id}"), id, settings)
    });
    found.or_else(|| {
        // Wherever the data root is, a running container has its `hostname` mounted from there.
        let bundle = containerd::bundle_of_docker(files, id)?;
        let ending = format!("/containers/{id}");
        let mut directories = bundle.mounted().filter_map(|file| Some(file.rsplit_once('/')?.0));
        let directory = directories.find(|directory| directory.ends_with(&ending))?;
        read_in(files, directory, id, installed(files).first()?)
    })
}

fn read_in(files: &Files, directory: &str, id: &str, settings: &DaemonConfig) -> Option<Container> {
    let State { name, config } = files.json(&format!("{directory}/config.v2.json"))?;
    let host: HostConfig = files.json(&format!("{directory}/hostconfig.json")).unwrap_or_default();
    let parent = Some(&host.cgroup_parent).filter(|parent| !parent.is_empty());
    let places = match parent.or(settings.cgroup_parent.as_ref()) {
        None if files.user.is_some() => vec![format!("user.slice:docker:{id}")],
        None => vec![format!("system.slice:docker:{id}"), format!("/docker/{id}")],
        Some(slice) if slice.ends_with(".slice") => vec![format!("{slice}:docker:{id}")],
        Some(parent) => vec![format!("/{}/{id}", parent.trim_matches('/'))],
    };
    Some(config.labels.of_kubelet(Container {
        name: files::name(name.trim_start_matches('/')),
        image: files::name(&config.image),
        cgroups:
            places.iter().filter_map(|place| cgroup_names::expand(place, files.user)).collect(),
        ..Container::default()
    }))
}
