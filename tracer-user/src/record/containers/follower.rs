//! Finds the containers that take the place of chosen ones under a new id.
//!
//! A runtime writes a container's state some time before it makes the cgroup. That is the time in
//! which to tell the kernel what name to await. A group that is found only later makes a gap.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use super::{Running, find};
use crate::containers::{Changes, Choice, Container, Containers, Store};
use crate::kernel::cgroups::Tree;
use crate::kernel::{self, Handle, clock};
use crate::schema::Name;

/// How often newcomers are read in the time after a change, and how often otherwise.
const QUICK: Duration = Duration::from_millis(10);
const AFTER_CHANGE: Duration = Duration::from_secs(2);
const SLOW: Duration = Duration::from_secs(1);
/// Compose gives a new container its name only once the old one has stopped.
const RENAMED_WITHIN: Duration = Duration::from_secs(60);
const MOST_NEWCOMERS: usize = 64;

/// A container that has not been seen to run.
struct Newcomer {
    store: Store,
    id: Name,
    seen: Instant,
    chosen: bool,
}

pub struct Follower {
    /// The ids in each store that is watched.
    known: HashMap<Store, HashSet<Name>>,
    newcomers: VecDeque<Newcomer>,
}

impl Follower {
    pub fn new(
        containers: &mut Containers,
        choices: &[Choice],
        running: &[Running],
        stopped: &[Container],
    ) -> Self {
        let mut follower = Self { known: HashMap::new(), newcomers: VecDeque::new() };
        let watched = choices.iter().filter(|choice| choice.has_successors());
        for store in watched.filter_map(|choice| choice.first.store) {
            // One that is about to start may be a successor.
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

    pub fn start(
        self,
        tree: Tree,
        containers: Containers,
        choices: Vec<Choice>,
        tap: Handle,
    ) -> std::io::Result<()> {
        if self.known.is_empty() && self.newcomers.is_empty() {
            return Ok(());
        }
        let thread = std::thread::Builder::new().name("tracer-follow".into());
        thread.spawn(move || self.run(&tree, containers, &choices, &tap)).map(drop)
    }

    fn run(mut self, tree: &Tree, mut containers: Containers, choices: &[Choice], tap: &Handle) {
        kernel::hurry(10);
        let changes = std::sync::Arc::new(Changes::new());
        self.known.keys().for_each(|&store| containers.runtimes.watch(store, &changes));
        let (mut changed, mut changed_at) = (true, Instant::now());
        // The first two do not advance while a runtime is not answering.
        let [mut looked_at, mut found_at, mut walked_at] = [clock::now(); 3];
        while !tap.has_stopped() {
            let (began, unanswered) = (clock::now(), containers.runtimes.unanswered);
            let walk = began - walked_at >= clock::nanos(SLOW);
            if changed || walk {
                self.list(&mut containers);
            }
            let add = |container: &Container, own: &str, since| {
                let covering = choices.iter().filter(|choice| choice.covers(container));
                let groups = covering.filter_map(|choice| tree.group(choice.group(own)));
                groups.for_each(|cgroup| tap.add_cgroup(cgroup, since));
            };
            self.newcomers.retain_mut(|newcomer| {
                let found =
                    containers.runtimes.read(newcomer.store, &newcomer.id).unwrap_or_default();
                newcomer.chosen = choices.iter().any(|choice| choice.covers(&found));
                found.groups.iter().for_each(|own| add(&found, own, looked_at));
                let runs =
                    found.groups.iter().any(|own| tree.group(own).is_some_and(|own| own.id != 0));
                let is_unread = containers.runtimes.unanswered != unanswered;
                !runs && (newcomer.chosen || is_unread || newcomer.seen.elapsed() < RENAMED_WITHIN)
            });
            // Its group may not be where it was expected.
            if walk && self.newcomers.iter().any(|newcomer| newcomer.chosen) {
                for Running { container, path, .. } in find(tree, &mut containers) {
                    add(&container, &path, found_at);
                    self.newcomers.retain(|newcomer| newcomer.id != container.id);
                }
            }
            let answered = containers.runtimes.unanswered == unanswered;
            if answered {
                (looked_at, found_at) = (began, if walk { began } else { found_at });
            }
            walked_at = if walk { began } else { walked_at };

            let quick = !self.newcomers.is_empty() && changed_at.elapsed() < AFTER_CHANGE;
            changed = changes.wait(if quick { QUICK } else { SLOW });
            if changed {
                changed_at = Instant::now();
            }
            changed |= !answered;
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
