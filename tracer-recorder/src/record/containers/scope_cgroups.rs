//! Adds the selected containers' cgroups to the scope, and accounts for each new cgroup that is not
//! in it.
//!
//! The kernel reports every cgroup that is created. One that belongs to a selected container and
//! was not watched for leaves a gap. So does one whose container cannot be identified, even if it
//! is long gone.

use std::collections::HashMap;
use std::time::Duration;

use super::running::{Running, find};
use crate::containers::{self, Container, ContainerSelector, Containers, Store};
use crate::kernel::cgroups::Tree;
use crate::kernel::{CgroupLog, CreatedCgroup, ScopeAddition, clock};

/// How long a running container's state may be unreadable before that is a gap.
const STATE_TIMEOUT: Duration = Duration::from_secs(1);

/// The cgroup of a container whose state has not been read.
struct UnresolvedCgroup {
    path: String,
    /// Whether the kernel has put the cgroup in the scope already.
    inside: bool,
    /// The time from which no gap covers this cgroup yet.
    since: u64,
}

pub struct ScopeCgroups {
    tree: Tree,
    selectors: Vec<ContainerSelector>,
    pub log: CgroupLog,
    unresolved: Vec<UnresolvedCgroup>,
}

impl ScopeCgroups {
    pub fn new(tree: Tree, selectors: Vec<ContainerSelector>, log: CgroupLog) -> Self {
        Self { tree, selectors, log, unresolved: Vec::new() }
    }

    pub fn matches(&self, container: &Container) -> bool {
        self.selectors.iter().any(|selector| selector.matches(container))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.tree.group(path).is_some_and(|group| group.id != 0)
    }

    /// Returns since when a cgroup that may belong in the scope has had neither rows nor a gap.
    pub fn unresolved_since(&self) -> Option<u64> {
        self.unresolved.iter().map(|unresolved| unresolved.since).min()
    }

    /// Has the kernel watch for the container's cgroup, if the container is selected. Nothing ran
    /// in that cgroup before `since`.
    pub fn watch_cgroup_of(&self, container: &Container, since: u64) {
        container.cgroups.iter().for_each(|own| self.add(container, own, since));
    }

    fn add(&self, container: &Container, own: &str, since: u64) {
        for selector in self.selectors.iter().filter(|selector| selector.matches(container)) {
            let path = selector.cgroup_to_record(own);
            let anywhere = path == own && containers::is_id(&container.id);
            if let Some(cgroup) = self.tree.group(path) {
                self.log.add(ScopeAddition { cgroup, anywhere, since });
            }
        }
    }

    pub fn add_running(&self, containers: &mut Containers, since: u64) {
        for Running { container, path, .. } in find(&self.tree, containers) {
            self.add(&container, &path, since);
        }
    }

    /// Returns the cgroups that were created since `polled_at`, each with its path if that can be
    /// found.
    pub fn take_created(
        &mut self,
        containers: &mut Containers,
        polled_at: u64,
    ) -> Vec<CreatedCgroup> {
        let (mut created, some_missing) = self.log.take();
        if some_missing {
            self.add_running(containers, polled_at);
            self.log.missed(polled_at);
        }
        let pathless = created.iter_mut().filter(|group| group.path.is_none());
        let mut pathless: HashMap<_, _> = pathless.map(|group| (group.id, group)).collect();
        if !pathless.is_empty() {
            self.tree.walk(|path| {
                if let Some(group) = self.tree.group(path).and_then(|it| pathless.remove(&it.id)) {
                    group.path = Some(path.into());
                }
                !pathless.is_empty()
            });
        }
        created
    }

    /// Adds each new cgroup to the scope, rules it out, or reports a gap for it. `has_had` returns
    /// whether a watched store has had a container with that id.
    pub fn resolve_all(
        &mut self,
        created: Vec<CreatedCgroup>,
        containers: &mut Containers,
        has_had: impl Fn(Store, &str) -> bool,
    ) {
        let mut cgroups = std::mem::take(&mut self.unresolved);
        for CreatedCgroup { ts, inside, path, .. } in created {
            match path {
                Some(path) => cgroups.push(UnresolvedCgroup { path, inside, since: ts }),
                None if inside => {}
                None => self.log.missed(ts),
            }
        }
        for mut group in cgroups {
            if self.resolve(&group, containers, &has_had) || group.inside {
                continue;
            }
            let exists = self.exists(&group.path);
            let now = clock::now();
            if !exists || now.saturating_sub(group.since) >= clock::nanos(STATE_TIMEOUT) {
                self.log.missed(std::mem::replace(&mut group.since, now));
            }
            self.unresolved.extend(exists.then_some(group));
        }
    }

    /// Adds the cgroup if it belongs to a selected container. Returns whether that could be
    /// decided.
    fn resolve(
        &self,
        group: &UnresolvedCgroup,
        containers: &mut Containers,
        has_had: impl Fn(Store, &str) -> bool,
    ) -> bool {
        let Some((id, mut stores)) = containers::owner(&group.path) else { return true };
        let may_succeed = |store: &Store| {
            self.selectors.iter().any(|it| it.has_successors() && it.first.store == Some(*store))
        };
        stores.retain(may_succeed);
        let unanswered = containers.runtimes.unanswered;
        let first = self.selectors.iter().find(|selector| *selector.first.id == *id);
        let found = first.map(|selector| selector.first.clone());
        let found =
            found.or_else(|| stores.iter().find_map(|&it| containers.runtimes.read(it, id)));
        let Some(container) = found else {
            return containers.runtimes.unanswered == unanswered
                && !stores.iter().any(|&store| has_had(store, id));
        };
        // A name that is no id could be any cgroup's, so the whole path must match.
        if self.matches(&container)
            && (containers::is_id(id) || container.cgroups.contains(&group.path))
        {
            self.add(&container, &group.path, group.since);
            if !group.inside {
                self.log.missed(group.since);
            }
        }
        true
    }
}
