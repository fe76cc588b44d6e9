//! Finds the stretches in which threads lost much time in many waits, none of which need be long.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::histogram::Histogram;
use super::idleness::{Idleness, collects_completions};
use super::{Kind, MIN_STALL, Stall, UNUSUAL, overlap};
use crate::{Grouping, Places, Primitive, Selection, Split, add};
use tracer_format::schema::{Nanos, Wait, WaitReason, WakeSource};

/// Threads that pass work to each other always queue a little. Waiting out another's time slice takes longer than this.
const MIN_QUEUEING: Nanos = 1_000_000;
/// The threads of a busy program queue behind each other, so that counts for this much less.
const OWN_QUEUEING: Nanos = 3;
/// A shortage takes at least this long in all.
const MIN_LOST: Nanos = 3 * MIN_STALL;
/// No more than this of a long shortage is explained.
const MAX_EXPLAINED: Nanos = 10_000_000_000;
/// A thread that waits for anything else for less than this share of its time does batch work.
const MIN_IDLING: Nanos = 5;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Resource {
    Cpu,
    /// Page faults that wait.
    Memory,
    Disk,
    /// With its place.
    Lock(usize),
}

impl Resource {
    /// A shortage takes at least this share of its stretch, and of the time that its threads ran in it.
    /// A program that has warmed up should not wait for pages at all.
    fn shares(self) -> (Nanos, Nanos) {
        if self == Self::Memory { (10, 4) } else { (4, 1) }
    }
}

#[derive(Clone, Default)]
struct Pool {
    /// So far.
    ran: Nanos,
    disk_waits: Histogram,
}

#[derive(Clone)]
struct Stretch {
    time: Range<Nanos>,
    lost: Nanos,
    counted: Nanos,
    waits: Nanos,
    threads: usize,
    /// How long the pool had run at its two ends.
    ran: [Nanos; 2],
    /// The longest wait in it, with its end and its task.
    worst: (Nanos, Nanos, usize),
}

impl Stretch {
    /// The stretch with the most of this is the worst, as in Kadane's algorithm.
    fn excess(&self, resource: Resource, until: Nanos) -> Nanos {
        self.counted.saturating_sub(until.saturating_sub(self.time.start) / resource.shares().0)
    }
}

struct Search {
    current: Stretch,
    worst: Stretch,
    /// Those in the current stretch.
    tasks: FxHashSet<usize>,
}

pub struct Shortages {
    time: Range<Nanos>,
    /// By task: the leader of those with its name and container.
    leaders: Vec<usize>,
    pools: FxHashMap<usize, Pool>,
    /// By task: all its time, and the part that it chose to wait.
    idling: Vec<(Nanos, Nanos)>,
    searches: IndexMap<(usize, Resource), Search, FxBuildHasher>,
}

impl Shortages {
    pub fn new(selection: &Selection, time: Range<Nanos>) -> Self {
        let leaders = selection.tasks.leaders(Grouping::Name);
        let (idling, pools, searches) =
            (vec![(0, 0); leaders.len()], FxHashMap::default(), IndexMap::default());
        Self { time, leaders, pools, idling, searches }
    }

    /// Takes waits about in the order of their ends, each with how long its thread ran before it and who had the CPU at its end.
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
        let lock = || {
            Some(places.of(wait.stack_id))
                .filter(|&it| places.primitive(it) == Some(Primitive::Lock))
        };
        let resource = match wait.reason {
            Some(WaitReason::PageFault) => Some(Resource::Memory),
            Some(WaitReason::Disk) if !collects_completions(wait.syscall.as_deref()) => {
                pool.disk_waits.add(blocked);
                Some(Resource::Disk)
            }
            // A long one is a stall by itself.
            Some(WaitReason::Futex)
                if blocked < MIN_STALL
                    && let Some(place) = lock() =>
            {
                Some(Resource::Lock(place))
            }
            _ => {
                add(idled, blocked);
                None
            }
        };
        let ran = pool.ran;
        resource.into_iter().for_each(|resource| self.lose(task, resource, wait.ts..woken, 1, ran));
        // A timer wakes a thread for chores, which can wait. A quota stops all of them alike.
        let is_throttled = wait.throttled_dur > Some(0);
        let is_chore = wait.wake_source == Some(WakeSource::Timer) && !is_throttled;
        if end.saturating_sub(woken) >= MIN_QUEUEING && !is_chore {
            let is_own =
                !is_throttled && holder.is_some_and(|it| self.leaders[it] == self.leaders[task]);
            let share = if is_own { OWN_QUEUEING } else { 1 };
            self.lose(task, Resource::Cpu, woken..end, share, ran);
        }
    }

    /// Only that share of the time counts towards a shortage.
    fn lose(
        &mut self,
        task: usize,
        resource: Resource,
        time: Range<Nanos>,
        share: Nanos,
        ran: Nanos,
    ) {
        let lost = overlap(&time, &self.time);
        if lost == 0 {
            return;
        }
        let time = time.start.max(self.time.start)..time.end.min(self.time.end);
        let worst = (lost, time.end, task);
        let alone = Stretch {
            time: time.clone(),
            lost,
            counted: lost / share,
            waits: 1,
            threads: 1,
            ran: [ran; 2],
            worst,
        };
        let Search { current, worst, tasks } =
            self.searches.entry((self.leaders[task], resource)).or_insert_with(|| {
                let empty = Stretch { counted: 0, ..alone.clone() };
                Search { current: empty.clone(), worst: empty, tasks: FxHashSet::default() }
            });
        if current.excess(resource, time.start) <= 0 {
            (*current, *tasks) = (alone, FxHashSet::from_iter([task]));
        } else {
            current.time = current.time.start.min(time.start)..current.time.end.max(time.end);
            add(&mut current.lost, lost);
            add(&mut current.counted, alone.counted);
            tasks.insert(task);
            (current.waits, current.threads) = (current.waits + 1, tasks.len());
            (current.ran[1], current.worst) = (ran, current.worst.max(alone.worst));
        }
        if current.excess(resource, current.time.end) > worst.excess(resource, worst.time.end) {
            *worst = current.clone();
        }
    }

    pub fn never_idles(&self, task: usize) -> bool {
        let (all, idled) = self.idling[task];
        idled < all / MIN_IDLING
    }

    pub fn found(&self, idleness: &Idleness, trace: &Range<Nanos>) -> impl Iterator<Item = Stall> {
        self.searches.iter().filter_map(move |(&(pool, resource), Search { worst, .. })| {
            let Stretch {
                time,
                lost,
                counted,
                waits,
                threads,
                ran: [before, after],
                worst: (_, at, task),
            } = worst.clone();
            let is_usual = match resource {
                Resource::Lock(place) => idleness.is_in_idle_function(task, place),
                // Some threads are there to wait for a disk, so it must have become slower.
                Resource::Disk => self.pools[&pool]
                    .disk_waits
                    .bound(5)
                    .is_none_or(|it| lost / waits / UNUSUAL < it / 2),
                Resource::Cpu | Resource::Memory => false,
            };
            if counted < MIN_LOST
                || counted < after.saturating_sub(before) / resource.shares().1
                || is_usual
            {
                return None;
            }
            let stretch = time.end.saturating_sub(time.start);
            let end = at.max(time.start.saturating_add(MAX_EXPLAINED)).min(time.end);
            let time = time.start.max(end.saturating_sub(MAX_EXPLAINED))..end;
            let throughout = stretch >= trace.end.saturating_sub(trace.start) / 10 * 9;
            let kind = Kind::Shortage { resource, lost, stretch, threads };
            Some(Stall { throughout, ..Stall::new(task, time, kind) })
        })
    }
}
