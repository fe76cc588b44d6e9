//! Finds pressure, in the sense of the kernel's PSI: intervals in which threads lost much time to
//! one resource in many waits, none of which need be long.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::criteria::{MIN_STALL, UNUSUAL_FACTOR, overlap};
use super::histogram::Histogram;
use super::idleness::Idleness;
use super::stall::{Kind, Resource, Stall};
use crate::blocked::Blocked;
use crate::{Grouping, Places, Primitive, Selection, Split, add};
use tracer_format::schema::{Nanos, Wait, WaitReason, WakeSource};

/// Threads that pass work to each other always queue a little. Waiting out another's time slice takes longer than this.
const MIN_QUEUEING: Nanos = 1_000_000;
/// The threads of a busy program queue behind each other, so such time is divided by this.
const OWN_QUEUEING_DIVISOR: Nanos = 3;
/// Pressure costs at least this much time in all.
const MIN_LOST: Nanos = 3 * MIN_STALL;
/// No more than this much of a long interval is explained.
const MAX_EXPLAINED: Nanos = 10_000_000_000;
/// A thread does batch work if it waits by choice for less than its time divided by this.
const MIN_IDLING_DIVISOR: Nanos = 5;

impl Resource {
    /// Pressure costs at least its interval divided by the first number, and at least the time that
    /// its threads ran in it divided by the second. The bar is lower for memory, since a program
    /// that has warmed up should not wait for pages at all. It is lower for the GIL, since the thread
    /// that keeps it runs all the while, and mostly has the same name as those that wait.
    fn divisors(self) -> (Nanos, Nanos) {
        match self {
            Self::Memory => (10, 4),
            Self::Gil => (4, 4),
            _ => (4, 1),
        }
    }
}

/// The threads that share a name and a container.
#[derive(Clone, Default)]
struct Pool {
    /// The time that the threads have run so far.
    ran: Nanos,
    disk_waits: Histogram,
}

#[derive(Clone)]
struct PressureInterval {
    time: Range<Nanos>,
    lost: Nanos,
    /// The part of `lost` that counts towards pressure.
    counted: Nanos,
    waits: Nanos,
    threads: usize,
    /// The time that the pool had run by the start and by the end of the interval.
    ran: [Nanos; 2],
    /// The duration, the end and the task of the longest wait in the interval.
    worst: (Nanos, Nanos, usize),
    /// The task that lost the most, after whether it does more than chores and how much it lost.
    most_delayed: (bool, Nanos, usize),
}

impl PressureInterval {
    /// Returns by how much the loss up to `until` exceeds the threshold. The worst interval has the
    /// most excess, and is found as in Kadane's algorithm.
    fn excess(&self, resource: Resource, until: Nanos) -> Nanos {
        self.counted.saturating_sub(until.saturating_sub(self.time.start) / resource.divisors().0)
    }
}

struct Search {
    current: PressureInterval,
    worst: PressureInterval,
    /// By task: the time that it lost in the current interval.
    tasks: FxHashMap<usize, Nanos>,
}

pub struct PressureFinder {
    time: Range<Nanos>,
    /// By task: the leader of its pool.
    leaders: Vec<usize>,
    pools: FxHashMap<usize, Pool>,
    /// By task: all its time, and the part that it chose to wait.
    idling: Vec<(Nanos, Nanos)>,
    /// By task: whether a timer ended the last wait that it chose.
    does_chore: Vec<bool>,
    searches: IndexMap<(usize, Resource), Search, FxBuildHasher>,
}

impl PressureFinder {
    pub fn new(selection: &Selection, time: Range<Nanos>) -> Self {
        let leaders = selection.tasks.leaders(Grouping::Name);
        let (idling, pools, searches) =
            (vec![(0, 0); leaders.len()], FxHashMap::default(), IndexMap::default());
        let does_chore = vec![false; leaders.len()];
        Self { time, leaders, pools, idling, does_chore, searches }
    }

    /// Adds a wait, with how long its thread `ran` before it and the `holder` of the CPU at its
    /// end. Waits must come roughly in the order of their ends.
    pub fn add(
        &mut self,
        task: usize,
        wait: &Wait,
        ran: Nanos,
        holder: Option<usize>,
        places: &Places,
    ) {
        let (pool, Split { woken, end, .. }) =
            (self.pools.entry(self.leaders[task]).or_default(), Split::of(wait));
        let (blocked, (all, idled)) = (woken.saturating_sub(wait.ts), &mut self.idling[task]);
        add(&mut pool.ran, ran);
        add(all, ran.saturating_add(end.saturating_sub(wait.ts)));
        let place = places.of(wait.stack_id);
        let primitive = places.primitive(place);
        let resource = match wait.reason {
            Some(WaitReason::PageFault | WaitReason::Memory) => Some(Resource::Memory),
            Some(WaitReason::Disk | WaitReason::Writeback)
                if !Blocked::of(wait).collects_completions() =>
            {
                pool.disk_waits.add(blocked);
                Some(Resource::Disk)
            }
            Some(WaitReason::Futex) if primitive == Some(Primitive::Gil) => Some(Resource::Gil),
            // A long wait for a lock is a stall by itself.
            Some(WaitReason::Futex)
                if blocked < MIN_STALL && primitive.is_some_and(Primitive::is_lock) =>
            {
                Some(Resource::Lock(place))
            }
            _ => {
                add(idled, blocked);
                if wait.reason.is_some() && wait.stack_id.is_some() {
                    self.does_chore[task] = wait.wake_source == Some(WakeSource::Timer);
                }
                None
            }
        };
        let ran = pool.ran;
        resource
            .into_iter()
            .for_each(|resource| self.add_loss(task, resource, wait.ts..woken, 1, ran));
        // A timer wakes a thread for background work, which can wait. But a quota throttles all
        // threads alike.
        let is_throttled = wait.throttled_dur.is_some_and(|dur| dur > 0);
        let is_chore = wait.wake_source == Some(WakeSource::Timer) && !is_throttled;
        if end.saturating_sub(woken) >= MIN_QUEUEING && !is_chore {
            let is_own =
                !is_throttled && holder.is_some_and(|it| self.leaders[it] == self.leaders[task]);
            let divisor = if is_own { OWN_QUEUEING_DIVISOR } else { 1 };
            self.add_loss(task, Resource::Cpu, woken..end, divisor, ran);
        }
    }

    /// Notes that the task lost `time`, which is divided by `divisor` before it counts towards
    /// pressure.
    fn add_loss(
        &mut self,
        task: usize,
        resource: Resource,
        time: Range<Nanos>,
        divisor: Nanos,
        ran: Nanos,
    ) {
        let lost = overlap(&time, &self.time);
        if lost == 0 {
            return;
        }
        let time = time.start.max(self.time.start)..time.end.min(self.time.end);
        let worst = (lost, time.end, task);
        let serves = !self.does_chore[task];
        let alone = PressureInterval {
            time: time.clone(),
            lost,
            counted: lost / divisor,
            waits: 1,
            threads: 1,
            ran: [ran; 2],
            worst,
            most_delayed: (serves, lost, task),
        };
        let Search { current, worst, tasks } =
            self.searches.entry((self.leaders[task], resource)).or_insert_with(|| {
                let empty = PressureInterval { counted: 0, ..alone.clone() };
                Search { current: empty.clone(), worst: empty, tasks: FxHashMap::default() }
            });
        if current.excess(resource, time.start) <= 0 {
            (*current, *tasks) = (alone, FxHashMap::from_iter([(task, lost)]));
        } else {
            current.time = current.time.start.min(time.start)..current.time.end.max(time.end);
            add(&mut current.lost, lost);
            add(&mut current.counted, alone.counted);
            let own = tasks.entry(task).or_default();
            add(own, lost);
            current.most_delayed = current.most_delayed.max((serves, *own, task));
            (current.waits, current.threads) = (current.waits + 1, tasks.len());
            (current.ran[1], current.worst) = (ran, current.worst.max(alone.worst));
        }
        if current.excess(resource, current.time.end) > worst.excess(resource, worst.time.end) {
            *worst = current.clone();
        }
    }

    pub fn never_idles(&self, task: usize) -> bool {
        let (all, idled) = self.idling[task];
        idled < all / MIN_IDLING_DIVISOR
    }

    /// Returns the worst interval of each pool and resource, where that is bad enough to be a
    /// stall.
    pub fn found(&self, idleness: &Idleness, trace: &Range<Nanos>) -> impl Iterator<Item = Stall> {
        self.searches.iter().filter_map(move |(&(pool, resource), Search { worst, .. })| {
            let PressureInterval {
                time,
                lost,
                counted,
                waits,
                threads,
                ran: [before, after],
                worst: (_, at, task),
                most_delayed: (.., most_delayed),
            } = worst.clone();
            // A timer cuts all waits for the GIL to one length, so the longest says nothing.
            let task = if resource == Resource::Gil { most_delayed } else { task };
            let is_usual = match resource {
                Resource::Lock(place) => idleness.is_in_idle_function(task, place),
                // Some threads are there to wait for a disk, so it must have become slower.
                Resource::Disk => self.pools[&pool]
                    .disk_waits
                    .bound(5)
                    .is_none_or(|it| lost / waits / UNUSUAL_FACTOR < it / 2),
                Resource::Cpu | Resource::Memory | Resource::Gil => false,
            };
            if counted < MIN_LOST
                || counted < after.saturating_sub(before) / resource.divisors().1
                || is_usual
            {
                return None;
            }
            let interval_dur = time.end.saturating_sub(time.start);
            let end = at.max(time.start.saturating_add(MAX_EXPLAINED)).min(time.end);
            let time = time.start.max(end.saturating_sub(MAX_EXPLAINED))..end;
            let throughout = interval_dur >= trace.end.saturating_sub(trace.start) / 10 * 9;
            let kind = Kind::Pressure { resource, lost, interval_dur, threads };
            Some(Stall { throughout, ..Stall::new(task, time, kind) })
        })
    }
}
