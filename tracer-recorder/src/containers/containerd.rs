//! Reads containerd's state. It keeps an OCI bundle for each task, in
//! `STATE/io.containerd.runtime.v2.task/NAMESPACE/ID`.

use super::cgroup_names;
use super::container::Container;
use super::files::{self, Files};
use super::oci::Bundle;

/// The state directories of: containerd itself, k3s and RKE2, k0s, MicroK8s, Docker, and Docker's
/// snap.
const STATES: [&str; 6] = [
    "/run/containerd",
    "/run/k3s/containerd",
    "/run/k0s/containerd",
    "/var/snap/microk8s/common/run/containerd",
    "/run/docker/containerd/daemon",
    "/run/snap.docker/containerd/daemon",
];
const DOCKER_NAMESPACE: &str = "moby";

fn tasks() -> impl Iterator<Item = String> {
    STATES.iter().map(|state| format!("{state}/io.containerd.runtime.v2.task"))
}

pub fn directories(files: &Files) -> Vec<String> {
    let namespaces = |tasks: String| {
        let names = files.subdirectories(&tasks).into_iter();
        let names = names.filter(|name| !name.starts_with(DOCKER_NAMESPACE));
        names.map(move |name| format!("{tasks}/{name}"))
    };
    tasks().flat_map(namespaces).collect()
}

/// Returns the bundle of a Docker container. With `userns-remap`, Docker's namespace is
/// `moby-UID.GID`.
pub fn bundle_of_docker(files: &Files, id: &str) -> Option<Bundle> {
    tasks().find_map(|tasks| {
        let names = files.subdirectories(&tasks).into_iter();
        let mut names = names.filter(|name| name.starts_with(DOCKER_NAMESPACE));
        names.find_map(|name| Bundle::read(files, &format!("{tasks}/{name}/{id}")))
    })
}

pub fn read(files: &Files, id: &str) -> Option<Container> {
    let mut places = directories(files).into_iter();
    let bundle = places.find_map(|place| Bundle::read(files, &format!("{place}/{id}")))?;
    let label = |keys: &[&str]| bundle.annotations.any(keys);
    let sandbox = label(&["io.kubernetes.cri.container-type"]).is_some_and(|is| &*is == "sandbox");
    let name = label(&["io.kubernetes.cri.container-name", "nerdctl/name"]);
    // `POD` is what the other runtimes call a pod's sandbox.
    let name = name.or(sandbox.then(|| "POD".into()));
    Some(Container {
        name: name.or(files::name(id).filter(|id| !cgroup_names::is_id(id))),
        image: label(&["io.kubernetes.cri.image-name", "io.kubernetes.cri.podsandbox.image-name"]),
        pod: label(&["io.kubernetes.cri.sandbox-name"]),
        namespace: label(&["io.kubernetes.cri.sandbox-namespace"]),
        cgroups: bundle.cgroups(files),
        ..Container::default()
    })
}
