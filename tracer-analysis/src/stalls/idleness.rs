//! Finds where each thread waits when it has nothing to do.

use rustc_hash::{FxHashMap, FxHashSet};

use super::habits::{Habit, Learned, Spot, Thread};
use super::{MIN_HISTORY, MIN_STALL};
use crate::retries::is_multiplexer;
use crate::{Places, Primitive, Selection, Task, add};
use tracer_format::schema::{Name, Nanos, WaitReason};

/// The threads of a runtime take turns at its few ways of idling. One is that, if it has this share of their waiting.
const SHARED_IDLING: Nanos = 10;
/// A condition variable needs less, since that is what one is for.
const RARE_IDLING: Nanos = 50;

pub struct Idleness<'a> {
    learned: &'a Learned,
    places: &'a Places,
    tasks: &'a [Task],
    /// By task: the leader of the threads that have its container, and its name but for a number.
    pools: Vec<usize>,
    members: FxHashMap<usize, Vec<usize>>,
    /// By thread: where it spends most of its waiting.
    homes: FxHashMap<usize, Spot>,
    idle: FxHashSet<(usize, Spot)>,
    /// The pools that listen for work.
    listening: FxHashSet<usize>,
    /// The functions that wait for work, other than on a lock.
    idle_functions: FxHashSet<(usize, Name)>,
}

/// Databases keep threads that wait so, whether or not any are due.
pub fn collects_completions(syscall: Option<&str>) -> bool {
    syscall.is_some_and(|name| name.contains("getevents"))
}

impl<'a> Idleness<'a> {
    pub fn new(selection: &'a Selection, places: &'a Places, learned: &'a Learned) -> Self {
        let tasks = selection.tasks.all();
        let name = |at: usize| {
            (tasks[at].comm.trim_end_matches(char::is_numeric), tasks[at].container_label())
        };
        let pools = selection.tasks.leaders_by(name);
        let (members, homes, idle, listening, idle_functions) = Default::default();
        let mut this =
            Self { learned, places, tasks, pools, members, homes, idle, listening, idle_functions };
        let (mut by_spot, mut by_pool) = (FxHashMap::default(), FxHashMap::default());
        for (&leader, thread) in &learned.threads {
            let (pool, mut times) = (this.pools[leader], FxHashMap::default());
            this.members.entry(pool).or_default().push(leader);
            for (&spot, habit) in &thread.spots {
                if this.is_forced(spot) {
                    continue;
                }
                // Its longest wait there may be the stall, and says nothing of its habits.
                let longest = thread.naps.get(&spot).map_or(0, |it| it.longest).max(habit.longest);
                let (time, waits) = times.entry(this.with_stack(thread, spot)).or_insert((0, 0));
                add(time, habit.total.saturating_sub(longest));
                *waits += habit.durations.count();
                if habit.from_start >= MIN_STALL && !learned.kinds[spot.kind].is_for_a_file_lock() {
                    this.add(pool, spot);
                }
            }
            let has_habit = times.values().any(|&(_, waits)| waits >= MIN_HISTORY);
            times.retain(|_, (time, waits)| *time > 0 && (*waits >= MIN_HISTORY || !has_habit));
            for (&spot, &(time, _)) in &times {
                add(by_spot.entry((pool, spot)).or_default(), time);
                add(by_pool.entry(pool).or_default(), time);
            }
            // A busy worker spends longer on its database than on listening for work.
            let notable = times.values().map(|(time, _)| time / SHARED_IDLING).max().unwrap_or(0);
            let listens =
                |spot: Spot, time| time >= notable && learned.kinds[spot.kind].is_listening();
            let home = times
                .into_iter()
                .max_by_key(|&(spot, (time, _))| (listens(spot, time), time, spot));
            if let Some((home, _)) = home {
                this.homes.insert(leader, home);
                this.add(pool, home);
            }
        }
        for ((pool, spot), time) in by_spot {
            let kind = &learned.kinds[spot.kind];
            let share = match (kind.reason, this.primitive(spot)) {
                (Some(WaitReason::Futex), Some(Primitive::Condition)) => RARE_IDLING,
                (Some(WaitReason::Futex), None) => SHARED_IDLING,
                _ if kind.syscall.as_deref().is_some_and(is_multiplexer) => SHARED_IDLING,
                _ => continue,
            };
            if time > by_pool[&pool] / share {
                this.add(pool, spot);
            }
        }
        this
    }

    /// Contention makes a lock the commonest place to wait at, so a lock is judged by its function instead.
    fn add(&mut self, pool: usize, spot: Spot) {
        if !self.is_lock(spot) {
            self.idle.insert((pool, spot));
            self.listening.extend(self.learned.kinds[spot.kind].is_listening().then_some(pool));
            // A sleep is no wait for work: the holder of a lock may sleep in the function that takes it.
            let place = spot
                .place
                .filter(|_| self.learned.kinds[spot.kind].reason != Some(WaitReason::Sleep));
            let function = place.and_then(|place| self.places.function(place));
            self.idle_functions.extend(function.map(|function| (pool, function)));
        }
    }

    /// The workers of some pools queue on a lock for their turn to wait for work, in the same function.
    pub fn is_in_idle_function(&self, task: usize, place: usize) -> bool {
        let function = self.places.function(place);
        function.is_some_and(|function| self.idle_functions.contains(&(self.pools[task], function)))
    }

    pub fn is_idle(&self, thread: usize, spot: Spot) -> bool {
        let (pool, kind) = (self.pools[thread], &self.learned.kinds[spot.kind]);
        if let Some(place) = spot.place.filter(|_| self.is_lock(spot)) {
            return self.is_in_idle_function(thread, place);
        }
        // A runtime parks a thread in one function, whatever it was called from.
        let parks = spot.place.filter(|_| self.primitive(spot) == Some(Primitive::Condition));
        self.idle.contains(&(pool, spot))
            || parks.is_some_and(|place| self.is_in_idle_function(thread, place))
            || kind.syscall.as_deref().is_some_and(|name| name.starts_with("accept"))
    }

    pub fn is_in_a_listening_pool(&self, thread: usize) -> bool {
        self.listening.contains(&self.pools[thread])
    }

    pub fn are_alike(&self, one: usize, other: usize) -> bool {
        self.pools[one] == self.pools[other]
    }

    /// How many threads of its pool wait for work where it does. A parent that only supervises them is none.
    pub fn workers(&self, thread: usize) -> usize {
        let Some(home) = self.homes.get(&thread) else { return 0 };
        let parent = self.tasks[thread].parent_process_id;
        let is_worker = |other: &&usize| {
            let is_parent = Some(self.tasks[**other].process_id) == parent;
            let habit = self.learned.threads[*other].spots.get(home);
            habit.is_some_and(|habit| !is_parent || habit.answered >= MIN_HISTORY)
        };
        self.members.get(&self.pools[thread]).into_iter().flatten().filter(is_worker).count()
    }

    pub fn home(&self, thread: usize) -> Option<(Spot, &'a Habit)> {
        let spot = *self.homes.get(&thread)?;
        Some((spot, self.learned.threads.get(&thread)?.spots.get(&spot)?))
    }

    /// Whether work comes to it: it idles on a set of descriptors, a listening socket or a queue.
    pub fn is_server(&self, thread: usize) -> bool {
        self.home(thread).is_some_and(|(spot, habit)| {
            let receives = self.learned.kinds[spot.kind].is_listening()
                || self.primitive(spot) == Some(Primitive::Condition);
            receives && habit.answered > 0
        })
    }

    /// A wait too short for a stack is taken to be at the thread's commonest place with that system call.
    pub fn with_stack(&self, thread: &Thread, spot: Spot) -> Spot {
        if spot.place.is_some() {
            return spot;
        }
        let alike =
            thread.spots.iter().filter(|(it, _)| it.kind == spot.kind && it.place.is_some());
        let commonest =
            alike.max_by_key(|(it, habit)| (habit.durations.count(), -habit.longest, **it));
        commonest.map_or(spot, |(spot, _)| *spot)
    }

    /// No thread chooses these as a way to pass the time.
    pub fn is_forced(&self, spot: Spot) -> bool {
        let kind = &self.learned.kinds[spot.kind];
        let is_kernels = match kind.reason {
            Some(WaitReason::Disk) => !collects_completions(kind.syscall.as_deref()),
            Some(WaitReason::PageFault) => true,
            reason => kind.uninterruptible && reason != Some(WaitReason::Child),
        };
        kind.stopped || is_kernels || kind.is_writing()
    }

    pub fn is_lock(&self, spot: Spot) -> bool {
        self.primitive(spot) == Some(Primitive::Lock)
    }

    pub fn primitive(&self, spot: Spot) -> Option<Primitive> {
        self.places.primitive(spot.place?)
    }
}
