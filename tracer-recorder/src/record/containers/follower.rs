//! Finds *successors*: containers that replace a selected one under a new id.
//!
//! A runtime writes a container's state some time before it creates the cgroup. In that time, this
//! thread tells the kernel which cgroup name to watch for. [`ScopeCgroups`] adds any cgroup that
//! was missed, and reports the gap.

use std::collections::{HashMap, HashSet, VecDeque};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use tracer_format::schema::Name;

use super::running::Running;
use super::scope_cgroups::ScopeCgroups;
use crate::containers::{Changes, Container, ContainerSelector, Containers, Store, owner};
use crate::kernel::{self, clock};

/// How often pending containers are read: quickly for `AFTER_CHANGE` after a change, and else
/// slowly.
const FAST_POLL: Duration = Duration::from_millis(10);
const AFTER_CHANGE: Duration = Duration::from_secs(2);
const SLOW_POLL: Duration = Duration::from_secs(1);
/// A container that matches no selector is still read for this long, since Compose gives a new
/// container its name only once the old one has stopped.
const RENAMED_WITHIN: Duration = Duration::from_secs(60);
const MAX_PENDING: usize = 64;
const MAX_CHANGED: usize = 1024;

/// A container that has not been seen to run yet.
struct PendingContainer {
    store: Store,
    id: Name,
    seen: Instant,
    selected: bool,
}

#[derive(Default)]
pub struct Follower {
    /// The ids of the containers in each watched store.
    known: HashMap<Store, HashSet<Name>>,
    /// The latest ids that were created or removed, some of them too quickly to appear in a
    /// listing.
    changed: VecDeque<Name>,
    pending: VecDeque<PendingContainer>,
}

impl Follower {
    pub fn new(
        containers: &mut Containers,
        selectors: &[ContainerSelector],
        running: &[Running],
        stopped: &[Container],
    ) -> Self {
        let mut follower = Self::default();
        let watched = selectors.iter().filter(|selector| selector.has_successors());
        for store in watched.filter_map(|selector| selector.first.store) {
            // A container that is about to start may be a successor.
            for id in containers.runtimes.ids(store).unwrap_or_default() {
                let matching = |found: Container| selectors.iter().any(|one| one.matches(&found));
                if follower.known.entry(store).or_default().insert(id.clone())
                    && !running.iter().any(|one| one.container.id == id)
                    && containers.runtimes.read(store, &id).is_none_or(matching)
                {
                    follower.expect(store, id);
                }
            }
            follower.known.entry(store).or_default();
        }
        for container in stopped {
            if let Some(store) = container.store {
                follower.expect(store, container.id.clone());
            }
        }
        follower
    }

    fn expect(&mut self, store: Store, id: Name) {
        self.pending.retain(|known| known.id != id);
        if self.pending.len() >= MAX_PENDING {
            let least_wanted = self.pending.iter().position(|pending| !pending.selected);
            self.pending.remove(least_wanted.unwrap_or(0));
        }
        self.pending.push_back(PendingContainer {
            store,
            id,
            seen: Instant::now(),
            selected: false,
        });
    }

    pub fn start(self, scope: ScopeCgroups, containers: Containers) -> std::io::Result<()> {
        let thread = std::thread::Builder::new().name("tracer-follow".into());
        thread.spawn(move || self.run(scope, containers)).map(drop)
    }

    fn run(mut self, mut scope: ScopeCgroups, mut containers: Containers) {
        kernel::raise_priority(10);
        let changes = std::sync::Arc::new(Changes::new());
        self.known.keys().for_each(|&store| containers.runtimes.watch(store, &changes));
        let mut changed_at = Instant::now();
        let mut listed_at = None::<Instant>;
        // The start of the latest complete poll. It does not advance while a runtime is not
        // answering.
        let mut polled_at = clock::now();
        scope.add_running(&mut containers, polled_at);
        while !scope.log.has_stopped() {
            let began = clock::now();
            let unanswered = containers.runtimes.unanswered;
            // The new cgroups are taken first. A container's state is written before its cgroup is
            // created, so the changes that are taken next include it.
            let created = scope.take_created(&mut containers, polled_at);
            let changed = changes.take();
            if !changed.is_empty() {
                changed_at = Instant::now();
            }
            if !changed.is_empty() || listed_at.is_none_or(|at| at.elapsed() >= SLOW_POLL) {
                self.list(&mut containers);
                listed_at = Some(Instant::now());
            }
            self.changed.extend(changed);
            self.changed.drain(..self.changed.len().saturating_sub(MAX_CHANGED));
            for (id, _) in created.iter().filter_map(|group| owner(group.path.as_ref()?)) {
                self.pending.retain(|pending| *pending.id != *id);
            }
            scope.resolve_all(created, &mut containers, |store, id| {
                let ids = self.known.get(&store);
                ids.is_some_and(|ids| ids.contains(id) || self.changed.iter().any(|it| **it == *id))
            });
            scope.log.mark_handled(began, scope.unresolved_since());

            self.pending.retain_mut(|pending| {
                let found =
                    containers.runtimes.read(pending.store, &pending.id).unwrap_or_default();
                pending.selected = scope.matches(&found);
                scope.watch_cgroup_of(&found, polled_at);
                let runs = found.cgroups.iter().any(|own| scope.exists(own));
                let is_unread = containers.runtimes.unanswered != unanswered;
                !runs && (pending.selected || is_unread || pending.seen.elapsed() < RENAMED_WITHIN)
            });
            if containers.runtimes.unanswered == unanswered {
                polled_at = began;
            } else {
                listed_at = None;
            }

            let quick = !self.pending.is_empty() && changed_at.elapsed() < AFTER_CHANGE;
            changes.wait(scope.log.as_fd(), if quick { FAST_POLL } else { SLOW_POLL });
        }
    }

    fn list(&mut self, containers: &mut Containers) {
        for store in self.known.keys().copied().collect::<Vec<_>>() {
            let Some(ids) = containers.runtimes.ids(store) else { continue };
            let before =
                self.known.insert(store, ids.iter().cloned().collect()).unwrap_or_default();
            for id in ids.into_iter().filter(|id| !before.contains(id)) {
                self.expect(store, id);
            }
        }
    }
}
