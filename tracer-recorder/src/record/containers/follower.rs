//! Finds *successors*: containers that replace a selected one under a new id.
//!
//! A runtime writes a container's state some time before it creates the cgroup. In that time, this
//! thread tells the kernel which cgroup name to watch for. [`ScopeCgroups`] adds any cgroup that
//! was missed, and reports the gap.

use std::collections::{HashMap, HashSet, VecDeque};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::Running;
use super::groups::Groups;
use crate::containers::{Changes, Choice, Container, Containers, Store, owner};
use crate::kernel::{self, clock};
use tracer_format::schema::Name;

/// How often pending containers are read: quickly for `AFTER_CHANGE` after a change, and else
/// slowly.
const QUICK: Duration = Duration::from_millis(10);
const AFTER_CHANGE: Duration = Duration::from_secs(2);
const SLOW: Duration = Duration::from_secs(1);
/// A container that matches no selector is still read for this long, since Compose gives a new
/// container its name only once the old one has stopped.
const RENAMED_WITHIN: Duration = Duration::from_secs(60);
const MOST_NEWCOMERS: usize = 64;
const MAX_CHANGED: usize = 1024;

/// A container that has not been seen to run yet.
struct Newcomer {
    store: Store,
    id: Name,
    seen: Instant,
    chosen: bool,
}

#[derive(Default)]
pub struct Follower {
    /// The ids of the containers in each watched store.
    known: HashMap<Store, HashSet<Name>>,
    /// The latest ids that were created or removed, some of them too quickly to appear in a
    /// listing.
    changed: VecDeque<Name>,
    newcomers: VecDeque<Newcomer>,
}

impl Follower {
    pub fn new(
        containers: &mut Containers,
        choices: &[Choice],
        running: &[Running],
        stopped: &[Container],
    ) -> Self {
        let mut follower = Self::default();
        let watched = choices.iter().filter(|choice| choice.has_successors());
        for store in watched.filter_map(|choice| choice.first.store) {
            // A container that is about to start may be a successor.
            for id in containers.runtimes.ids(store).unwrap_or_default() {
                let covered = |found: Container| choices.iter().any(|one| one.covers(&found));
                if follower.known.entry(store).or_default().insert(id.clone())
                    && !running.iter().any(|one| one.container.id == id)
                    && containers.runtimes.read(store, &id).is_none_or(covered)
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
        self.newcomers.retain(|known| known.id != id);
        if self.newcomers.len() >= MOST_NEWCOMERS {
            let least_wanted = self.newcomers.iter().position(|newcomer| !newcomer.chosen);
            self.newcomers.remove(least_wanted.unwrap_or(0));
        }
        self.newcomers.push_back(Newcomer { store, id, seen: Instant::now(), chosen: false });
    }

    pub fn start(self, scope: Groups, containers: Containers) -> std::io::Result<()> {
        let thread = std::thread::Builder::new().name("tracer-follow".into());
        thread.spawn(move || self.run(scope, containers)).map(drop)
    }

    fn run(mut self, mut scope: Groups, mut containers: Containers) {
        kernel::raise_priority(10);
        let changes = std::sync::Arc::new(Changes::new());
        self.known.keys().for_each(|&store| containers.runtimes.watch(store, &changes));
        let (mut changed_at, mut listed_at) = (Instant::now(), None::<Instant>);
        // The start of the latest complete poll. It does not advance while a runtime is not
        // answering.
        let mut looked_at = clock::now();
        scope.add_running(&mut containers, looked_at);
        while !scope.log.has_stopped() {
            let (began, unanswered) = (clock::now(), containers.runtimes.unanswered);
            // The new cgroups are taken first. A container's state is written before its cgroup is
            // created, so the changes that are taken next include it.
            let made = scope.take_made(&mut containers, looked_at);
            let changed = changes.take();
            if !changed.is_empty() {
                changed_at = Instant::now();
            }
            if !changed.is_empty() || listed_at.is_none_or(|at| at.elapsed() >= SLOW) {
                self.list(&mut containers);
                listed_at = Some(Instant::now());
            }
            self.changed.extend(changed);
            self.changed.drain(..self.changed.len().saturating_sub(MAX_CHANGED));
            for (id, _) in made.iter().filter_map(|group| owner(group.path.as_ref()?)) {
                self.newcomers.retain(|newcomer| *newcomer.id != *id);
            }
            scope.place(made, &mut containers, |store, id| {
                let ids = self.known.get(&store);
                ids.is_some_and(|ids| ids.contains(id) || self.changed.iter().any(|it| **it == *id))
            });
            scope.log.mark_handled(began, scope.doubt());

            self.newcomers.retain_mut(|newcomer| {
                let found =
                    containers.runtimes.read(newcomer.store, &newcomer.id).unwrap_or_default();
                newcomer.chosen = scope.covers(&found);
                scope.await_group_of(&found, looked_at);
                let runs = found.groups.iter().any(|own| scope.exists(own));
                let is_unread = containers.runtimes.unanswered != unanswered;
                !runs && (newcomer.chosen || is_unread || newcomer.seen.elapsed() < RENAMED_WITHIN)
            });
            if containers.runtimes.unanswered == unanswered {
                looked_at = began;
            } else {
                listed_at = None;
            }

            let quick = !self.newcomers.is_empty() && changed_at.elapsed() < AFTER_CHANGE;
            changes.wait(scope.log.as_fd(), if quick { QUICK } else { SLOW });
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
