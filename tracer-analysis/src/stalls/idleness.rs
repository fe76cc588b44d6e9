//! Finds where each thread waits when it has nothing to do.
//!
//! A *pool* is the threads that have one container, and one name but for a trailing number.

use rustc_hash::{FxHashMap, FxHashSet};

use super::baseline::{Baseline, Baselines, ThreadBaseline, WaitPoint};
use super::criteria::{MIN_HISTORY, MIN_STALL};
use crate::{Places, Primitive, Selection, Task, add};
use tracer_format::schema::{Name, Nanos, WaitReason};

/// The threads of a runtime take turns at its few ways of idling. A wait point is one of those if
/// it has more than the pool's waiting time divided by this.
const SHARED_IDLING_DIVISOR: Nanos = 10;
/// A condition variable needs a smaller share, since waiting for work is what it is for.
const RARE_IDLING_DIVISOR: Nanos = 50;

pub struct Idleness<'a> {
    baselines: &'a Baselines,
    places: &'a Places,
    tasks: &'a [Task],
    /// By task: the leader of its pool.
    pools: Vec<usize>,
    /// By pool: its threads.
    members: FxHashMap<usize, Vec<usize>>,
    /// By thread: the point at which it spends most of its waiting.
    idle_points: FxHashMap<usize, WaitPoint>,
    /// The points at which each pool idles.
    idle: FxHashSet<(usize, WaitPoint)>,
    /// The pools that listen for work.
    listening: FxHashSet<usize>,
    /// The functions in which each pool waits for work, other than on a lock.
    idle_functions: FxHashSet<(usize, Name)>,
}

impl<'a> Idleness<'a> {
    pub fn new(selection: &'a Selection, places: &'a Places, baselines: &'a Baselines) -> Self {
        let tasks = selection.tasks.all();
        let name = |at: usize| {
            (tasks[at].comm.trim_end_matches(char::is_numeric), tasks[at].container_label())
        };
        let pools = selection.tasks.leaders_by(name);
        let (members, idle_points, idle, listening, idle_functions) = Default::default();
        let mut this = Self {
            baselines,
            places,
            tasks,
            pools,
            members,
            idle_points,
            idle,
            listening,
            idle_functions,
        };
        let mut by_point = FxHashMap::default();
        let mut by_pool = FxHashMap::default();
        for (&leader, thread) in &baselines.threads {
            let pool = this.pools[leader];
            let mut times = FxHashMap::default();
            this.members.entry(pool).or_default().push(leader);
            for (&point, baseline) in &thread.points {
                if this.is_forced(point) {
                    continue;
                }
                // The thread's longest wait there may be the stall, and says nothing of its usual
                // behaviour.
                let longest =
                    thread.sleep_loops.get(&point).map_or(0, |it| it.longest).max(baseline.longest);
                let (time, waits) = times.entry(this.with_stack(thread, point)).or_insert((0, 0));
                add(time, baseline.total.saturating_sub(longest));
                *waits += baseline.durations.count();
                if baseline.from_start >= MIN_STALL
                    && !baselines.kinds[point.kind].is_for_a_file_lock()
                {
                    this.add(pool, point);
                }
            }
            let has_baseline = times.values().any(|&(_, waits)| waits >= MIN_HISTORY);
            times.retain(|_, (time, waits)| *time > 0 && (*waits >= MIN_HISTORY || !has_baseline));
            for (&point, &(time, _)) in &times {
                add(by_point.entry((pool, point)).or_default(), time);
                add(by_pool.entry(pool).or_default(), time);
            }
            // A busy worker spends longer on its database than on listening for work.
            let notable =
                times.values().map(|(time, _)| time / SHARED_IDLING_DIVISOR).max().unwrap_or(0);
            let listens = |point: WaitPoint, time| {
                time >= notable && baselines.kinds[point.kind].is_listening()
            };
            let idle_point = times
                .into_iter()
                .max_by_key(|&(point, (time, _))| (listens(point, time), time, point));
            if let Some((idle_point, _)) = idle_point {
                this.idle_points.insert(leader, idle_point);
                this.add(pool, idle_point);
            }
        }
        for ((pool, point), time) in by_point {
            let kind = &baselines.kinds[point.kind];
            let divisor = match (kind.reason, this.primitive(point)) {
                (Some(WaitReason::Futex), Some(Primitive::Condition | Primitive::Sleep)) => {
                    RARE_IDLING_DIVISOR
                }
                (Some(WaitReason::Futex), None) => SHARED_IDLING_DIVISOR,
                _ if kind.is_event_loop() => SHARED_IDLING_DIVISOR,
                _ => continue,
            };
            if time > by_pool[&pool] / divisor {
                this.add(pool, point);
            }
        }
        this
    }

    /// Notes that a pool idles at a point. Contention makes a lock the commonest place to wait at,
    /// so a lock is judged by its function instead.
    fn add(&mut self, pool: usize, point: WaitPoint) {
        if !self.is_lock(point) {
            self.idle.insert((pool, point));
            self.listening.extend(self.baselines.kinds[point.kind].is_listening().then_some(pool));
            // A sleep is no wait for work: the holder of a lock may sleep in the function that takes it.
            let place = point.place.filter(|_| !self.is_sleep(point));
            let function = place.and_then(|place| self.places.function(place));
            self.idle_functions.extend(function.map(|function| (pool, function)));
        }
    }

    /// Returns whether the place is in a function in which the task's pool waits for work. The
    /// workers of some pools queue on a lock there, for their turn to wait for work.
    pub fn is_in_idle_function(&self, task: usize, place: usize) -> bool {
        let function = self.places.function(place);
        function.is_some_and(|function| self.idle_functions.contains(&(self.pools[task], function)))
    }

    pub fn is_idle(&self, thread: usize, point: WaitPoint) -> bool {
        let pool = self.pools[thread];
        let kind = &self.baselines.kinds[point.kind];
        if let Some(place) = point.place
            && self.is_lock(point)
        {
            return self.is_in_idle_function(thread, place);
        }
        // A runtime parks a thread in one function, whatever it was called from.
        let parks = point.place.filter(|_| self.primitive(point) == Some(Primitive::Condition));
        self.idle.contains(&(pool, point))
            || parks.is_some_and(|place| self.is_in_idle_function(thread, place))
            || kind.is_accepting()
    }

    pub fn is_in_a_listening_pool(&self, thread: usize) -> bool {
        self.listening.contains(&self.pools[thread])
    }

    /// Returns whether two threads are in one pool.
    pub fn are_alike(&self, one: usize, other: usize) -> bool {
        self.pools[one] == self.pools[other]
    }

    /// Returns how many threads of the pool wait for work where this one does. A parent that only
    /// supervises them does not count.
    pub fn workers(&self, thread: usize) -> usize {
        let Some(idle_point) = self.idle_points.get(&thread) else { return 0 };
        let parent = self.tasks[thread].parent_process_id;
        let is_worker = |other: &&usize| {
            let is_parent = Some(self.tasks[**other].process_id) == parent;
            let baseline = self.baselines.threads[*other].points.get(idle_point);
            baseline.is_some_and(|baseline| !is_parent || baseline.answered >= MIN_HISTORY)
        };
        self.members.get(&self.pools[thread]).into_iter().flatten().filter(is_worker).count()
    }

    pub fn idle_point(&self, thread: usize) -> Option<(WaitPoint, &'a Baseline)> {
        let point = *self.idle_points.get(&thread)?;
        Some((point, self.baselines.threads.get(&thread)?.points.get(&point)?))
    }

    /// Returns whether work comes to the thread: it idles on a set of descriptors, a listening
    /// socket or a queue.
    pub fn is_server(&self, thread: usize) -> bool {
        self.idle_point(thread).is_some_and(|(point, baseline)| {
            let receives = self.baselines.kinds[point.kind].is_listening()
                || self.primitive(point) == Some(Primitive::Condition);
            receives && baseline.answered > 0
        })
    }

    /// Fills in a missing place. A wait too short for a stack is taken to be at the thread's
    /// commonest place with that system call, and preferably one where the same thread wakes it.
    pub fn with_stack(&self, thread: &ThreadBaseline, point: WaitPoint) -> WaitPoint {
        if point.place.is_some() {
            return point;
        }
        let alike = thread.points.iter().filter(|(it, _)| {
            it.kind == point.kind && it.place.is_some() && !self.is_imposed(**it)
        });
        let peer = thread.points.get(&point).and_then(Baseline::usual_peer);
        let commonest = alike.max_by_key(|(it, baseline)| {
            let has_same_peer = peer.is_some() && baseline.usual_peer() == peer;
            (has_same_peer, baseline.durations.count(), -baseline.longest, **it)
        });
        commonest.map_or(point, |(point, _)| *point)
    }

    /// Returns whether the wait is of a kind that no thread chooses as a way to pass the time.
    pub fn is_forced(&self, point: WaitPoint) -> bool {
        let kind = &self.baselines.kinds[point.kind];
        let is_kernels = match kind.reason {
            Some(WaitReason::Disk) => !kind.collects_completions(),
            Some(WaitReason::PageFault | WaitReason::Memory | WaitReason::Writeback) => true,
            reason => kind.uninterruptible && reason != Some(WaitReason::Child),
        };
        kind.stopped || is_kernels || kind.is_writing() || self.is_imposed(point)
    }

    /// Returns whether the runtime made the thread wait, for its GIL or for a collection.
    pub fn is_imposed(&self, point: WaitPoint) -> bool {
        self.baselines.kinds[point.kind].reason == Some(WaitReason::Futex)
            && self.primitive(point).is_some_and(Primitive::is_imposed)
    }

    pub fn is_sleep(&self, point: WaitPoint) -> bool {
        self.baselines.kinds[point.kind].reason == Some(WaitReason::Sleep)
            || self.primitive(point) == Some(Primitive::Sleep)
    }

    pub fn is_event_loop(&self, thread: usize) -> bool {
        let idle_point = self.idle_points.get(&thread);
        idle_point.is_some_and(|point| self.baselines.kinds[point.kind].is_event_loop())
    }

    pub fn is_lock(&self, point: WaitPoint) -> bool {
        self.primitive(point).is_some_and(Primitive::is_lock)
    }

    pub fn primitive(&self, point: WaitPoint) -> Option<Primitive> {
        self.places.primitive(point.place?)
    }
}
