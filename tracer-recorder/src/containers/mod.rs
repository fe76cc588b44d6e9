//! Names the container that a cgroup belongs to, and finds the containers that a user has named.
//!
//! A cgroup's path holds the container's id (`cgroup_names`). With that id, `runtimes` reads the
//! rest from the state files of Docker, containerd, CRI-O or Podman, and [`Containers`] caches the
//! result. Those files are written before the container starts, and can be read while the daemon is
//! busy or dead.
//!
//! This module talks to no runtime's API, and knows nothing of records, rows or eBPF.

mod cgroup_names;
mod changes;
mod container;
mod containerd;
mod daemons;
mod docker;
mod docker_config;
mod files;
mod oci;
mod runtimes;
mod selector;
mod storage;
mod store;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracer_format::schema::Name;
use tracer_symbols::untrusted::TimeoutPolicy;

use runtimes::Runtimes;

pub use cgroup_names::{is_id, owner};
pub use changes::Changes;
pub use container::Container;
pub use selector::ContainerSelector;
pub use store::{Runtime, Store};

/// The variable that says where the host's root is mounted, for a recorder in a container.
pub const HOST_ROOT: &str = "TRACER_HOST_ROOT";
/// With this many cgroups cached, those that were not asked about lately are forgotten.
const MAX_CACHED: usize = 8192;
/// How soon a runtime is asked again about a cgroup that it did not know.
const RETRY: Duration = Duration::from_secs(1);

/// A container, and the length of the prefix of a cgroup path that is the container's own cgroup.
pub type CgroupOwner = (Arc<Container>, usize);

#[derive(Clone)]
struct Answer {
    owner: Option<CgroupOwner>,
    /// When to ask again, or `None` if the answer is final.
    expires: Option<Instant>,
}

/// Maps cgroup paths to containers, with a cache in two generations.
pub struct Containers {
    pub runtimes: Runtimes,
    recent: HashMap<Name, Answer>,
    older: HashMap<Name, Answer>,
}

impl Containers {
    pub fn new(timeout: TimeoutPolicy) -> Self {
        let given = std::env::var_os(HOST_ROOT).filter(|root| !root.is_empty());
        // The path is made absolute because the recorder may change its working directory.
        let root = given.map(|root| std::path::absolute(&root).unwrap_or(root.into()));
        Self::under(root.unwrap_or("/".into()), "/proc".into(), timeout)
    }

    fn under(root: PathBuf, proc: PathBuf, timeout: TimeoutPolicy) -> Self {
        let (recent, older) = Default::default();
        Self { runtimes: Runtimes::new(root, proc, timeout), recent, older }
    }

    /// Returns the container that holds the cgroup with this path.
    pub fn of(&mut self, cgroup: &Name) -> Option<CgroupOwner> {
        let fresh = |answer: &Answer| answer.expires.is_none_or(|time| Instant::now() < time);
        if let Some(answer) = self.recent.get(cgroup).filter(|answer| fresh(answer)) {
            return answer.owner.clone();
        }
        let answer = self.older.remove(cgroup).filter(fresh).unwrap_or_else(|| self.ask(cgroup));
        if self.recent.len() >= MAX_CACHED / 2 {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(cgroup.clone(), answer.clone());
        answer.owner
    }

    /// Looks a cgroup up in the runtimes' state. Of nested containers, the result is the outermost
    /// that a runtime on this host knows, since that container chooses the names of the cgroups
    /// below it. If none is known, the result is the innermost.
    fn ask(&mut self, cgroup: &str) -> Answer {
        let candidates = cgroup_names::candidates(cgroup);
        let expires = (!candidates.is_empty()).then(|| Instant::now() + RETRY);
        let mut answer = Answer { owner: None, expires };
        for candidate in candidates {
            let own = &cgroup[..candidate.end];
            // The container's state may be gone by the time that a cgroup below it is first seen.
            let known = [&self.recent, &self.older].into_iter().filter_map(|map| map.get(own));
            if let Some(known) = known.into_iter().find(|known| known.expires.is_none()) {
                return known.clone();
            }
            let mut stores = candidate.stores.iter();
            let found = stores.find_map(|&store| self.runtimes.read(store, candidate.id));
            let certain = cgroup_names::is_id(candidate.id);
            match found.filter(|found| certain || found.cgroups.iter().any(|group| group == own)) {
                Some(found) => {
                    let owner = Some((Arc::new(found), candidate.end));
                    let answer = Answer { owner, expires: None };
                    self.recent.insert(own.into(), answer.clone());
                    return answer;
                }
                None if certain => {
                    let bare = Container { id: candidate.id.into(), ..Container::default() };
                    answer.owner = Some((Arc::new(bare), candidate.end));
                }
                None => {}
            }
        }
        answer
    }
}
