//! Groups waits by waiter, cause and waker, and ranks the waits that delayed work above idle ones.
//!
//! Time is *delay* when the trace proves that work was held up: the thread was runnable or stopped,
//! or waited for a lock, a disk, a page fault or its runtime, or was inside a probed call. Any
//! other wait that a thread or a packet ended is a *handoff*: it may have been for an answer or for
//! new work. A handoff is not delay, but it raises a row's rank by at most the waiter's own CPU time,
//! which keeps threads that do no work at the bottom.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::binaries::StackUses;
use super::usage::UsageByTask;
use crate::delay::Blocking;
use crate::{Group, Grouping, OffCpu, Places, Primitive, Selection, add};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{
    Call, Name, Nanos, State, Syscall, ThreadId, Wait, WaitReason, WakeSource,
};

/// The maximum number of probed calls that are searched for waits. The calls that spent longest off
/// the CPU are kept.
const MAX_CALLS: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct WaitTotals {
    pub waits: u64,
    pub off_cpu: OffCpu,
    /// The longest single wait.
    pub max: Nanos,
    /// The time that is proven to have delayed work, as defined at the top of this file.
    pub delay: Nanos,
    /// The blocked time that would be delay outside a probed call too.
    pub forced: Nanos,
    /// These three are the blocked time outside probed calls, by its kind of [`Blocking`].
    on_lock: Nanos,
    for_work: Nanos,
    handoff: Nanos,
}

impl WaitTotals {
    fn of(blocking: Blocking, off_cpu: OffCpu, blocked_in_calls: Nanos) -> Self {
        let rest = off_cpu.total() - off_cpu.runnable() - blocked_in_calls;
        let rest_if = |kind| if blocking == kind { rest } else { 0 };
        Self {
            waits: 1,
            off_cpu,
            max: off_cpu.total(),
            delay: off_cpu.runnable() + blocked_in_calls + rest_if(Blocking::Forced),
            forced: match blocking {
                Blocking::Forced => rest + blocked_in_calls,
                Blocking::Lock => blocked_in_calls,
                _ => 0,
            },
            on_lock: rest_if(Blocking::Lock),
            for_work: rest_if(Blocking::ForWork),
            handoff: rest_if(Blocking::Handoff),
        }
    }

    fn merge(&mut self, other: &Self) {
        self.waits += other.waits;
        self.off_cpu.merge(&other.off_cpu);
        self.max = self.max.max(other.max);
        add(&mut self.delay, other.delay);
        add(&mut self.forced, other.forced);
        add(&mut self.on_lock, other.on_lock);
        add(&mut self.for_work, other.for_work);
        add(&mut self.handoff, other.handoff);
    }

    /// Returns all the time off the CPU except the time spent waiting for one.
    pub fn blocked(&self) -> Nanos {
        self.off_cpu.total() - self.off_cpu.runnable()
    }

    /// Returns the part of [`Self::blocked`] that is delay.
    pub fn blocked_delay(&self) -> Nanos {
        self.delay.saturating_sub(self.off_cpu.runnable()).max(0)
    }

    /// Returns the time by which a group's main place is chosen: the blocked delay if there is any,
    /// and otherwise all blocked time.
    fn place_weight(&self) -> Nanos {
        Some(self.blocked_delay()).filter(|&delay| delay > 0).unwrap_or(self.blocked())
    }

    /// Returns a sort key that compares the kinds of blocked time in the order of how surely they
    /// delayed work. A kind with less than `min` counts as 0.
    pub fn blocked_rank(&self, min: Nanos) -> Reverse<[Nanos; 4]> {
        let kinds = [self.forced, self.blocked_delay(), self.handoff];
        let [forced, delay, handoff] = kinds.map(|dur| if dur < min { 0 } else { dur });
        Reverse([forced, delay, handoff, self.blocked()])
    }

    fn rank(&self) -> Reverse<(Nanos, Nanos)> {
        Reverse((self.delay.saturating_add(self.handoff), self.off_cpu.total()))
    }
}

/// The waits of one group of threads that had the same cause and the same waker.
pub struct WaitGroup<'a> {
    pub waiter: Group<'a>,
    /// The reason why the threads blocked, or else `stopped`, `preempted` or `new`.
    pub reason: Option<&'static str>,
    pub syscall: Option<Syscall>,
    pub wake_source: Option<WakeSource>,
    pub waker: Option<Group<'a>>,
    /// The place in the code where the threads blocked.
    pub place: Option<Name>,
    /// The primitive, if the threads waited on a lock or their runtime made them wait.
    pub held_by: Option<Primitive>,
    pub totals: WaitTotals,
}

pub struct Waits<'a> {
    pub groups: Vec<WaitGroup<'a>>,
    /// The usage is a by-product, which saves the caller another pass over the waits.
    pub usage: UsageByTask<'a>,
    /// So is the number of chosen waits with each stack.
    pub stacks: StackUses,
    /// So is whether any wait names a holder, without which no deadlock is found.
    pub has_holders: bool,
}

/// Decides which waits are grouped separately by the place where they blocked.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Each place gets its own group.
    EveryPlace,
    /// Only waits for locks are grouped by place. Any other group is labelled with the place that
    /// has more than half of its blocked time, if there is one.
    Locks,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    waiter: usize,
    reason: Option<&'static str>,
    syscall: Option<Syscall>,
    wake_source: Option<WakeSource>,
    waker: Option<usize>,
    place: Option<usize>,
    /// The primitive, if the runtime made the threads wait.
    imposed: Option<Primitive>,
}

#[derive(Default)]
struct Sum {
    totals: WaitTotals,
    /// These two sets hold the positions of tasks.
    waiters: BTreeSet<usize>,
    wakers: BTreeSet<usize>,
    /// The blocked delay, the weight and the index of the place with the most delay. If no place
    /// has delay, it is the place with the most blocked time.
    top_place: Option<(Nanos, Nanos, usize)>,
}

/// Returns the groups in ranked order. `grouping` applies to both waiters and wakers.
pub fn waits<'a>(
    selection: &'a Selection,
    grouping: Grouping,
    detail: Detail,
) -> Result<Waits<'a>> {
    let Selection { window, tasks, .. } = selection;
    let leaders = tasks.leaders(grouping);
    // All threads of a program stop together, so a stop is reported for the program and not for
    // each thread's name.
    let stopped = tasks.leaders(if detail == Detail::Locks { Grouping::Command } else { grouping });
    let calls = calls_that_waited(selection)?;
    let places = Places::read(&selection.trace)?;
    let mut usage = UsageByTask::from_runs(selection)?;
    let mut sums = FxHashMap::<Key, Sum>::default();
    let (mut stacks, mut has_holders) = (StackUses::default(), false);
    for wait in selection.rows::<Wait>() {
        let wait = wait?;
        if !window.overlaps(wait.ts, wait.ts.saturating_add(wait.dur)) {
            continue;
        }
        has_holders |= wait.holder_task_id.is_some();
        let waiter = tasks.position(wait.task_id)?;
        let off_cpu = selection.off_cpu(&wait, waiter);
        usage.add_wait(waiter, &off_cpu);
        let task = &tasks.all()[waiter];
        if !task.chosen {
            continue;
        }
        if let Some(stack) = wait.stack_id {
            *stacks.entry(stack).or_default() += 1;
        }
        let start = wait.ts.max(window.bounds.start);
        let woken = start.saturating_add(off_cpu.total() - off_cpu.runnable());
        let in_calls = calls.get(&task.thread_id).map_or(0, |calls| calls.cover(start, woken));
        let place = places.of(wait.stack_id);
        let blocking = Blocking::of(&wait, task, places.primitive(place));
        let totals = WaitTotals::of(blocking, off_cpu, in_calls);
        let waker = wait.waker_task_id.map(|id| tasks.position(id)).transpose()?;
        let key = Key {
            waiter: if wait.state == State::Stopped { stopped[waiter] } else { leaders[waiter] },
            reason: reason(&wait),
            syscall: wait.syscall,
            wake_source: wait.wake_source,
            // The place where a thread was preempted or stopped is arbitrary, and would only
            // scatter its rows.
            place: wait.reason.filter(|_| wait.state != State::Stopped).map(|_| place),
            waker: waker.map(|waker| leaders[waker]),
            imposed: (places.primitive(place))
                .filter(|it| it.is_imposed() && wait.reason == Some(WaitReason::Futex)),
        };
        let sum = sums.entry(key).or_default();
        sum.totals.merge(&totals);
        sum.waiters.insert(waiter);
        sum.wakers.extend(waker);
    }

    count_locks_as_delay(&mut sums, &places);
    if detail == Detail::Locks {
        sums = merge_places(sums, &places);
    }

    let mut group_cpu = vec![0; leaders.len()];
    usage.iter().for_each(|(position, usage)| add(&mut group_cpu[leaders[position]], usage.cpu));
    let mut sums: Vec<_> = sums.into_iter().collect();
    for (key, sum) in &mut sums {
        sum.totals.handoff = sum.totals.handoff.min(group_cpu[key.waiter]);
    }
    let rank = |(key, sum): &(Key, Sum)| (tasks.all()[key.waiter].recorder, sum.totals.rank());
    sums.sort_unstable_by(|a, b| (rank(a), &a.0).cmp(&(rank(b), &b.0)));
    let groups = sums.into_iter().map(|(key, sum)| WaitGroup {
        waiter: tasks.group(key.waiter, &Vec::from_iter(sum.waiters.iter().copied())),
        reason: key.reason,
        syscall: key.syscall,
        wake_source: key.wake_source,
        waker: key
            .waker
            .map(|waker| tasks.group(waker, &Vec::from_iter(sum.wakers.iter().copied()))),
        place: key.place.or(sum.main_place()).and_then(|place| places.name(place)),
        held_by: key
            .imposed
            .or(key.place.and_then(|it| places.primitive(it)).filter(|it| it.is_lock())),
        totals: sum.totals,
    });
    Ok(Waits { groups: groups.collect(), usage, stacks, has_holders })
}

/// Counts the time on locks as delay. The idle workers of some pools queue on a lock for their turn
/// to wait for work, so a lock does not count if it is taken in a function where the group also
/// waits for work.
fn count_locks_as_delay(sums: &mut FxHashMap<Key, Sum>, places: &Places) {
    let function = |key: &Key| Some((key.waiter, places.function(key.place?)?));
    let idle = sums.iter().filter(|(_, sum)| sum.totals.for_work > 0);
    let idle: FxHashSet<_> = idle.filter_map(|(key, _)| function(key)).collect();
    for (key, Sum { totals, .. }) in sums {
        if totals.on_lock > 0 && function(key).is_none_or(|function| !idle.contains(&function)) {
            add(&mut totals.delay, totals.on_lock);
            add(&mut totals.forced, totals.on_lock);
        }
    }
}

/// Merges the groups that differ only in their place, except for locks. Page faults, for example,
/// happen all over a program, and would be scattered over many small rows.
fn merge_places(sums: FxHashMap<Key, Sum>, places: &Places) -> FxHashMap<Key, Sum> {
    let mut merged = FxHashMap::<Key, Sum>::default();
    for (key, Sum { totals, waiters, wakers, .. }) in sums {
        let known = key.place.filter(|&place| place != places.of(None));
        let place = known.filter(|&place| places.primitive(place).is_some_and(Primitive::is_lock));
        // A timer ends most waits for the GIL, and the waker of the rest is whoever had it last.
        let is_gil = key.imposed == Some(Primitive::Gil);
        let key = if is_gil { Key { wake_source: None, waker: None, ..key } } else { key };
        let sum = merged.entry(Key { place, ..key }).or_default();
        sum.top_place = sum
            .top_place
            .max(known.map(|place| (totals.blocked_delay(), totals.place_weight(), place)));
        sum.totals.merge(&totals);
        sum.waiters.extend(waiters);
        sum.wakers.extend(wakers);
    }
    merged
}

impl Sum {
    fn main_place(&self) -> Option<usize> {
        self.top_place
            .filter(|&(_, dur, _)| dur > self.totals.place_weight() / 2)
            .map(|(.., place)| place)
    }
}

/// Sums the groups by reason, and ranks the sums in the same way as the groups.
pub fn by_reason(groups: &[WaitGroup]) -> Vec<(Option<&'static str>, WaitTotals)> {
    let mut reasons = BTreeMap::<_, WaitTotals>::new();
    for group in groups {
        reasons.entry(group.reason).or_default().merge(&group.totals);
    }
    let mut rows: Vec<_> = reasons.into_iter().collect();
    rows.sort_by_key(|(_, totals)| totals.rank());
    rows
}

fn reason(wait: &Wait) -> Option<&'static str> {
    match (wait.reason, wait.state) {
        (_, State::Stopped) | (None, State::Preempted | State::New) => Some(wait.state.as_str()),
        (Some(reason), _) => Some(reason.as_str()),
        (None, _) => None,
    }
}

/// Returns the times at which each thread was inside a probed call that may have left the CPU.
fn calls_that_waited(selection: &Selection) -> Result<FxHashMap<ThreadId, Intervals>> {
    let Selection { window, tasks, .. } = selection;
    let mut longest = BinaryHeap::new();
    for call in selection.rows::<Call>() {
        let call = call?;
        // A goroutine, a coroutine or a span with an id can leave its thread, whose later waits
        // then belong to other work.
        let (Some(dur), true) = (call.min_known_dur(), call.own_thread) else { continue };
        let off_cpu = dur.saturating_sub(call.cpu_dur.unwrap_or(0));
        let end = call.ts.saturating_add(dur);
        if off_cpu > 0 && window.overlaps(call.ts, end) {
            let Some(position) = tasks.chosen(call.task_id)? else { continue };
            longest.push(Reverse((off_cpu, tasks.all()[position].thread_id, call.ts, end)));
            if longest.len() >= MAX_CALLS {
                longest.pop();
            }
        }
    }
    let mut threads = FxHashMap::<_, Vec<_>>::default();
    for Reverse((_, thread, start, end)) in longest {
        threads.entry(thread).or_default().push((start, end));
    }
    Ok(threads.into_iter().map(|(thread, calls)| (thread, Intervals::union(calls))).collect())
}
