//! What threads waited for, with the waits that held up work ahead of idleness.
//!
//! Time is *delay* when the trace proves that work was held up: the thread was runnable or stopped,
//! or waited for a lock, a disk or a page fault, or was inside a probed call. Any other wait that a
//! thread or a packet ended may be for an answer or for new work. It is not called delay, but it
//! raises a row's rank by as much as the waiter's own CPU time, which keeps threads that do no work
//! at the bottom.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::delay::Blocking;
use super::usage::OffCpu;
use super::{Group, Grouping, Places, Primitive, Selection, UsageByTask, add};
use tracer_format::intervals::Intervals;
use tracer_format::schema::{Call, Name, Nanos, State, Syscall, ThreadId, Wait, WakeSource};

/// How many probed calls are searched for waits: those that spent longest off the CPU.
const MAX_CALLS: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct WaitTotals {
    pub waits: u64,
    pub off_cpu: OffCpu,
    /// The longest single wait.
    pub max: Nanos,
    pub delay: Nanos,
    /// The blocked time that would be delay outside a probed call too.
    pub forced: Nanos,
    /// Blocked time outside probed calls, by what it was.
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

    /// All but the time spent waiting for a CPU.
    pub fn blocked(&self) -> Nanos {
        self.off_cpu.total() - self.off_cpu.runnable()
    }

    /// The part of that which is delay.
    pub fn blocked_delay(&self) -> Nanos {
        self.delay.saturating_sub(self.off_cpu.runnable()).max(0)
    }

    /// The blocked time that its place should be that of.
    fn telling(&self) -> Nanos {
        Some(self.blocked_delay()).filter(|&delay| delay > 0).unwrap_or(self.blocked())
    }

    /// The kinds of blocked time that prove more come first. Less than `min` of one has no weight.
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
    /// Why they blocked, or `stopped`, `preempted` or `new`.
    pub reason: Option<&'static str>,
    pub syscall: Option<Syscall>,
    pub wake_source: Option<WakeSource>,
    pub waker: Option<Group<'a>>,
    /// Where they blocked.
    pub place: Option<Name>,
    pub on_lock: bool,
    pub totals: WaitTotals,
}

pub struct Waits<'a> {
    pub groups: Vec<WaitGroup<'a>>,
    /// Comes with the same reading of the trace.
    pub usage: UsageByTask<'a>,
}

/// Which waits are told apart by where they blocked.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    EveryPlace,
    /// Other groups get the place that has most of their blocked time, if one has.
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
}

#[derive(Default)]
struct Sum {
    totals: WaitTotals,
    /// These two hold positions of tasks.
    waiters: BTreeSet<usize>,
    wakers: BTreeSet<usize>,
    /// The most delay in one place, or failing any the most blocked time, and that place.
    commonest: Option<(Nanos, Nanos, usize)>,
}

/// Waiters and wakers are both gathered by `grouping`.
pub fn waits<'a>(
    selection: &'a Selection,
    grouping: Grouping,
    detail: Detail,
) -> Result<Waits<'a>> {
    let Selection { window, tasks, .. } = selection;
    let leaders = tasks.leaders(grouping);
    // All threads of a program stop together, and the name of any one says little.
    let stopped = tasks.leaders(if detail == Detail::Locks { Grouping::Command } else { grouping });
    let (calls, places) = (calls_that_waited(selection)?, Places::read(&selection.trace)?);
    let mut usage = UsageByTask::from_runs(selection)?;
    let mut sums = FxHashMap::<Key, Sum>::default();
    for wait in selection.rows::<Wait>() {
        let wait = wait?;
        if !window.overlaps(wait.ts, wait.ts.saturating_add(wait.dur)) {
            continue;
        }
        let waiter = tasks.position(wait.task_id)?;
        let off_cpu = selection.off_cpu(&wait, waiter);
        usage.add_wait(waiter, &off_cpu);
        let task = &tasks.all()[waiter];
        if !task.chosen {
            continue;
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
            // Where a thread was preempted or stopped is chance, and would only scatter its rows.
            place: wait.reason.filter(|_| wait.state != State::Stopped).map(|_| place),
            waker: waker.map(|waker| leaders[waker]),
        };
        let sum = sums.entry(key).or_default();
        sum.totals.merge(&totals);
        sum.waiters.insert(waiter);
        sum.wakers.extend(waker);
    }

    count_locks(&mut sums, &places);
    if detail == Detail::Locks {
        sums = without_places(sums, &places);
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
        on_lock: key.place.is_some_and(|place| places.primitive(place) == Some(Primitive::Lock)),
        totals: sum.totals,
    });
    Ok(Waits { groups: groups.collect(), usage })
}

/// Makes the time on locks delay. The idle workers of some pools queue on a lock for their turn to
/// wait for work, so one that is taken in the function where they do that does not count.
fn count_locks(sums: &mut FxHashMap<Key, Sum>, places: &Places) {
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

/// Page faults, for one, are all over a program, and would be lost among their places.
fn without_places(sums: FxHashMap<Key, Sum>, places: &Places) -> FxHashMap<Key, Sum> {
    let mut merged = FxHashMap::<Key, Sum>::default();
    for (key, Sum { totals, waiters, wakers, .. }) in sums {
        let known = key.place.filter(|&place| place != places.of(None));
        let place = known.filter(|&place| places.primitive(place) == Some(Primitive::Lock));
        let sum = merged.entry(Key { place, ..key }).or_default();
        sum.commonest =
            sum.commonest.max(known.map(|place| (totals.blocked_delay(), totals.telling(), place)));
        sum.totals.merge(&totals);
        sum.waiters.extend(waiters);
        sum.wakers.extend(wakers);
    }
    merged
}

impl Sum {
    fn main_place(&self) -> Option<usize> {
        self.commonest
            .filter(|&(_, dur, _)| dur > self.totals.telling() / 2)
            .map(|(.., place)| place)
    }
}

/// Ranked as the groups are.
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

/// When each thread was inside a probed call that may have left the CPU.
fn calls_that_waited(selection: &Selection) -> Result<FxHashMap<ThreadId, Intervals>> {
    let Selection { window, tasks, .. } = selection;
    let mut longest = BinaryHeap::new();
    for call in selection.rows::<Call>() {
        let call = call?;
        // The thread that a goroutine, a coroutine or a span with an id leaves waits on behalf of others.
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
