//! Recognizes a container in a cgroup's path, by how each runtime names its cgroups.

use super::Runtime::{Containerd, CriO, Docker, Podman};
use super::store::{Runtime, Store};

/// The prefixes that runtimes put before the id. `libpod-conmon-` and `crio-conmon-` are left out:
/// those cgroups hold the monitor process that runs beside a container.
const PREFIXES: [(&str, &[Runtime]); 7] = [
    ("", &[Docker, Containerd]),
    ("docker-", &[Docker]),
    ("cri-containerd-", &[Containerd]),
    ("nerdctl-", &[Containerd]),
    ("crio-", &[CriO]),
    ("libpod-", &[Podman]),
    ("libpod-payload-", &[Podman]),
];

/// A prefix of a cgroup path that may be a container's own cgroup.
pub(super) struct Candidate<'a> {
    pub id: &'a str,
    /// The length of that prefix.
    pub end: usize,
    /// The stores that would know the container.
    pub stores: Vec<Store>,
}

pub fn is_id(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Returns the candidates in a cgroup path, outermost first.
pub(super) fn candidates(path: &str) -> Vec<Candidate<'_>> {
    let mut found = Vec::new();
    let mut user = None;
    let mut start = 0;
    let mut parent = "";
    for (depth, name) in path.split('/').enumerate() {
        let end = start + name.len();
        // Below a user's systemd manager, that user chooses every name, so only that user's stores
        // are asked.
        if found.is_empty() && user.is_none() {
            let manager = name.strip_prefix("user@").and_then(|rest| rest.strip_suffix(".service"));
            user = manager.and_then(|uid| uid.parse::<u32>().ok()).filter(|&uid| uid != 0);
        }
        // `ctr` puts a container with any id in `/NAMESPACE/ID`.
        let plain = depth == 2 && !parent.ends_with(".slice") && !parent.starts_with("kubepods");
        let named = id_in(name).or(plain.then_some((name, &[Containerd][..])));
        // With the cgroupfs driver, a Podman pod's cgroup has the pod's bare id.
        if let Some((id, runtimes)) =
            named.filter(|(id, _)| parent != "libpod_parent" || *id != name)
        {
            let stores = runtimes.iter().map(|&runtime| Store { runtime, user }).collect();
            found.push(Candidate { id, end, stores });
        }
        (start, parent) = (end + 1, name);
    }
    found
}

/// Returns the id of the container whose own cgroup this may be, and the stores that would know it.
pub fn owner(path: &str) -> Option<(&str, Vec<Store>)> {
    let last = candidates(path).pop().filter(|last| last.end == path.len())?;
    Some((last.id, last.stores))
}

fn id_in(name: &str) -> Option<(&str, &'static [Runtime])> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    // runc's cgroupfs driver takes `SLICE:PREFIX:ID`, which is meant for systemd, as a name.
    if let Some((_, id)) = name.split_once(":cri-containerd:") {
        return is_id(id).then_some((id, &[Containerd]));
    }
    PREFIXES.into_iter().find_map(|(prefix, runtimes)| {
        name.strip_prefix(prefix).filter(|id| is_id(id)).map(|id| (id, runtimes))
    })
}

/// Returns the path for an OCI `cgroupsPath`, which for systemd is `SLICE:PREFIX:NAME`. Returns
/// `None` for one that is relative to the runtime's own cgroup.
pub(super) fn expand(cgroups_path: &str, user: Option<u32>) -> Option<String> {
    let path = match *cgroups_path.split(':').collect::<Vec<_>>() {
        [slice, prefix, name] => {
            let manager =
                user.map(|uid| format!("/user.slice/user-{uid}.slice/user@{uid}.service"));
            let mut path = manager.unwrap_or_default();
            // Each dash in a slice's name adds a level.
            let stem = slice.strip_suffix(".slice").filter(|stem| stem.len() < 256)?;
            for end in stem.match_indices('-').map(|(at, _)| at).chain([stem.len()]) {
                path += &format!("/{}.slice", &stem[..end]);
            }
            format!("{path}/{prefix}-{name}.scope")
        }
        _ => cgroups_path.to_owned(),
    };
    let names = path.strip_prefix('/')?.split('/');
    names.into_iter().all(|name| !["", ".", ".."].contains(&name)).then_some(path)
}
