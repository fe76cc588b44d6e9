//! What threads waited for, with the waits that held up work ahead of idleness.
//!
//! Time is *delay* when the trace proves that work was held up: the thread was runnable, or waited
//! for a disk or a page fault, or was inside a probed call. A wait that another thread or a packet
//! ended may be a contended lock or an empty queue, and the trace cannot say which. It is not
//! called delay, but it raises a row's rank by as much as the waiter's own CPU time, which keeps
//! threads that do no work at the bottom.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::intervals::Intervals;
use super::usage::OffCpu;
use super::{Group, Grouping, Places, Selection, UsageByTask, add};
use crate::schema::{Call, Name, Nanos, State, Syscall, ThreadId, Wait, WaitReason, WakeSource};

/// How many probed calls are searched for waits: those that spent longest off the CPU.
const MAX_CALLS: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct WaitTotals {
    pub waits: u64,
    pub off_cpu: OffCpu,
    /// The longest single wait.
    pub max: Nanos,
    pub delay: Nanos,
    /// Blocked time that is not delay, and that a thread or a packet ended.
    handoff: Nanos,
}

impl WaitTotals {
    fn of(wait: &Wait, off_cpu: OffCpu, blocked_in_calls: Nanos) -> Self {
        let blocked = off_cpu.total() - off_cpu.runnable();
        let held_up = match wait.reason {
            Some(WaitReason::Disk | WaitReason::PageFault) => blocked,
            _ => blocked_in_calls,
        };
        // A parent that waits for its child has handed the work on.
        let handed = matches!(wait.wake_source, Some(WakeSource::Task | WakeSource::Net))
            && wait.reason != Some(WaitReason::Child);
        Self {
            waits: 1,
            off_cpu,
            max: off_cpu.total(),
            delay: off_cpu.runnable() + held_up,
            handoff: if handed { blocked - held_up } else { 0 },
        }
    }

    fn merge(&mut self, other: &Self) {
        self.waits += other.waits;
        self.off_cpu.merge(&other.off_cpu);
        self.max = self.max.max(other.max);
        add(&mut self.delay, other.delay);
        add(&mut self.handoff, other.handoff);
    }

    /// As the groups are ranked, but leaving out the time spent waiting for a CPU.
    pub fn blocked_rank(&self) -> Reverse<(Nanos, Nanos)> {
        let (Reverse((weight, total)), runnable) = (self.rank(), self.off_cpu.runnable());
        Reverse((weight - runnable, total - runnable))
    }

    fn rank(&self) -> Reverse<(Nanos, Nanos)> {
        Reverse((self.delay.saturating_add(self.handoff), self.off_cpu.total()))
    }
}

/// The waits of one group of threads that had the same cause and the same waker.
pub struct WaitGroup<'a> {
    pub waiter: Group<'a>,
    /// Why they blocked, or `preempted` or `new` if they did not.
    pub reason: Option<&'static str>,
    pub syscall: Option<Syscall>,
    pub wake_source: Option<WakeSource>,
    pub waker: Option<Group<'a>>,
    /// Where they blocked, if the waits were told apart by that.
    pub place: Option<Name>,
    pub totals: WaitTotals,
}

pub struct Waits<'a> {
    pub groups: Vec<WaitGroup<'a>>,
    /// Comes with the same reading of the trace.
    pub usage: UsageByTask<'a>,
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
}

/// Waiters and wakers are both gathered by `grouping`.
pub fn waits<'a>(
    selection: &'a Selection,
    grouping: Grouping,
    places: &Places,
) -> Result<Waits<'a>> {
    let Selection { window, tasks, .. } = selection;
    let leaders = tasks.leaders(grouping);
    let calls = calls_that_waited(selection)?;
    let mut usage = UsageByTask::from_runs(selection)?;
    let mut sums = FxHashMap::<Key, Sum>::default();
    for wait in selection.rows::<Wait>() {
        let wait = wait?;
        if !window.overlaps(wait.ts, wait.ts.saturating_add(wait.dur)) {
            continue;
        }
        let (waiter, off_cpu) = (tasks.position(wait.task_id)?, OffCpu::of(&wait, window));
        usage.add_wait(waiter, &off_cpu);
        let task = &tasks.all()[waiter];
        if !task.chosen {
            continue;
        }
        let start = wait.ts.max(window.bounds.start);
        let woken = start.saturating_add(off_cpu.total() - off_cpu.runnable());
        let in_calls = calls.get(&task.thread_id).map_or(0, |calls| calls.cover(start, woken));
        let totals = WaitTotals::of(&wait, off_cpu, in_calls);
        let waker = wait.waker_task_id.map(|id| tasks.position(id)).transpose()?;
        let key = Key {
            waiter: leaders[waiter],
            reason: reason(&wait),
            syscall: wait.syscall,
            wake_source: wait.wake_source,
            // Where a thread was preempted is chance, and would only scatter its rows.
            place: wait.reason.map(|_| places.of(wait.stack_id)),
            waker: waker.map(|waker| leaders[waker]),
        };
        let sum = sums.entry(key).or_default();
        sum.totals.merge(&totals);
        sum.waiters.insert(waiter);
        sum.wakers.extend(waker);
    }

    let mut group_cpu = vec![0; leaders.len()];
    usage.iter().for_each(|(position, usage)| add(&mut group_cpu[leaders[position]], usage.cpu));
    let mut sums: Vec<_> = sums.into_iter().collect();
    for (key, sum) in &mut sums {
        sum.totals.handoff = sum.totals.handoff.min(group_cpu[key.waiter]);
    }
    sums.sort_unstable_by(|a, b| (a.1.totals.rank(), &a.0).cmp(&(b.1.totals.rank(), &b.0)));
    let groups = sums.into_iter().map(|(key, sum)| WaitGroup {
        waiter: tasks.group(key.waiter, &Vec::from_iter(sum.waiters)),
        reason: key.reason,
        syscall: key.syscall,
        wake_source: key.wake_source,
        waker: key.waker.map(|waker| tasks.group(waker, &Vec::from_iter(sum.wakers))),
        place: key.place.and_then(|place| places.name(place)),
        totals: sum.totals,
    });
    Ok(Waits { groups: groups.collect(), usage })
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
        (Some(reason), _) => Some(reason.as_str()),
        (None, State::Preempted | State::New | State::Stopped) => Some(wait.state.as_str()),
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
        let (Some(dur), true) = (call.least_dur(), call.own_thread) else { continue };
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
