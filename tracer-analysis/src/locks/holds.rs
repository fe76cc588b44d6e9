//! Divides a lock's delay among its holders.
//!
//! A waiter's own waker is only the last of those ahead of it. So the time between two releases is
//! charged to the second releaser, once for each thread that waited then. What that thread did in
//! that time comes from its own waits and samples: the stack of the release lacks a function that
//! ends by unlocking, since that is a tail call.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::contention::{Lock, kind_of};
use crate::{Grouping, Places, Selection, Split, add};
use tracer_format::schema::{Nanos, Sample, StackId, ThreadId, Wait};

/// The most waits that are kept. The delay of later ones has no holder.
const MAX_WAITS: usize = 1 << 20;
/// A thread has at most this many contended locks at once.
const MAX_NESTED: usize = 8;

/// The threads of one pool that let go of a lock at one place, or that still had it.
#[derive(Default)]
pub struct Holders {
    /// The positions of the tasks.
    pub tasks: BTreeSet<usize>,
    pub delay: Nanos,
    pub released_in: Option<StackId>,
    /// The time at each place while they held it, and a stack there.
    doing: BTreeMap<usize, (Nanos, StackId)>,
}

impl Holders {
    /// Returns a stack of the place where they spent the most time with the lock.
    pub fn held_in(&self) -> Option<StackId> {
        self.doing.values().max().map(|&(_, stack)| stack)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// The holder's task and its stack. This sorts before the end of the wait that it causes.
    Release(usize, Option<StackId>),
    /// The number of waiters changes by this.
    Waiters(i8),
}

/// The events of all locks, each with the index of its lock and its time.
#[derive(Default)]
pub struct Holds(Vec<(usize, Nanos, Event)>);

/// A hold's end and start, its lock, and its index among that lock's holders.
type Hold = (Nanos, Nanos, usize, usize);

impl Holds {
    /// A wait that does not count still shows a release.
    pub fn add(
        &mut self,
        Selection { tasks, window, .. }: &Selection,
        lock: usize,
        wait: &Wait,
        counts: bool,
        is_released: bool,
    ) -> Result<()> {
        if self.0.len() >= 3 * MAX_WAITS {
            return Ok(());
        }
        let end = Split::of(wait).woken;
        if counts {
            self.0.push((lock, wait.ts.max(window.start()), Event::Waiters(1)));
            self.0.push((lock, end.min(window.end()), Event::Waiters(-1)));
        }
        if let Some(holder) = wait.waker_task_id.filter(|_| is_released).or(wait.holder_task_id) {
            let stack = wait.waker_stack_id.filter(|_| is_released);
            self.0.push((lock, end, Event::Release(tasks.position(holder)?, stack)));
        }
        Ok(())
    }

    /// Fills in the holders of the locks.
    pub fn divide(
        mut self,
        selection: &Selection,
        places: &Places,
        locks: &mut [Lock],
    ) -> Result<()> {
        let tasks = &selection.tasks;
        let pools = tasks.leaders(Grouping::Pool);
        let mut by_thread = FxHashMap::<ThreadId, Vec<Hold>>::default();
        self.0.retain(|event| !locks[event.0].waiters.is_empty());
        self.0.sort_unstable();
        for events in self.0.chunk_by(|a, b| a.0 == b.0) {
            let lock = events[0].0;
            let holders = &mut locks[lock].holders;
            let mut indexes = FxHashMap::default();
            let (mut waiters, mut delay, mut since, mut last): (Nanos, Nanos, Nanos, Nanos) =
                (0, 0, 0, 0);
            for &(_, ts, ref event) in events {
                add(&mut delay, waiters.saturating_mul(ts.saturating_sub(last)));
                last = ts;
                match *event {
                    Event::Waiters(change) => {
                        // Those who gave up earlier may have waited for another holder.
                        if waiters == 0 {
                            (since, delay) = (ts, 0);
                        }
                        waiters += Nanos::from(change);
                    }
                    Event::Release(task, stack) if delay > 0 => {
                        let index = *indexes
                            .entry((pools[task], places.of(stack)))
                            .or_insert(holders.len());
                        if index == holders.len() {
                            holders.push(Holders { released_in: stack, ..Holders::default() });
                        }
                        holders[index].tasks.insert(task);
                        add(&mut holders[index].delay, std::mem::take(&mut delay));
                        let holds = by_thread.entry(tasks.all()[task].thread_id).or_default();
                        holds.push((ts, std::mem::replace(&mut since, ts), lock, index));
                    }
                    Event::Release(..) => since = ts,
                }
            }
        }
        by_thread.values_mut().for_each(|holds| holds.sort_unstable());
        if !by_thread.is_empty() {
            add_doings(selection, places, &by_thread, locks)?;
        }
        locks.iter_mut().for_each(|lock| lock.holders.sort_by_key(|it| Reverse(it.delay)));
        Ok(())
    }
}

fn add_doings(
    selection: &Selection,
    places: &Places,
    by_thread: &FxHashMap<ThreadId, Vec<Hold>>,
    locks: &mut [Lock],
) -> Result<()> {
    let tasks = &selection.tasks;
    let during = |task_id, start: Nanos, end: Nanos| {
        let holds = by_thread.get(&tasks.all()[tasks.position(task_id)?].thread_id);
        let holds = holds.map_or(&[][..], |it| &it[it.partition_point(|hold| hold.0 <= start)..]);
        anyhow::Ok(holds.iter().take(MAX_NESTED).filter(move |hold| hold.1 < end))
    };
    let note = |lock: &mut Lock, index: usize, stack, dur| {
        let doing = lock.holders[index].doing.entry(places.of(Some(stack)));
        add(&mut doing.or_insert((0, stack)).0, dur);
    };
    for wait in selection.rows::<Wait>() {
        let wait = wait?;
        let (Some(stack), end) = (wait.stack_id, Split::of(&wait).end) else { continue };
        let kind = kind_of(&wait, places.primitive(places.of(Some(stack))));
        for &(until, since, lock, index) in during(wait.task_id, wait.ts, end)? {
            // A thread does not have the lock for which it waits.
            let own = &mut locks[lock];
            if kind != Some(own.kind) || own.object_id.is_some_and(|id| Some(id) != wait.object_id)
            {
                note(own, index, stack, until.min(end).saturating_sub(since.max(wait.ts)));
            }
        }
    }
    for sample in selection.rows::<Sample>() {
        let Sample { ts, task_id, stack_id, cpu_dur, .. } = sample?;
        let (Some(stack), Some(dur)) = (stack_id, cpu_dur) else { continue };
        for &(.., lock, index) in during(task_id, ts, ts)? {
            note(&mut locks[lock], index, stack, dur);
        }
    }
    Ok(())
}
