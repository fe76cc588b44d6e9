//! Charges each wait to the holders of its CPU. The waits are visited in the order in which they
//! end, and the runs and throttles that began earlier are added to the timeline first.

use std::cell::Cell;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::cgroups::ThrottledCgroups;
use super::coverage::Coverage;
use super::groups::BlameGroups;
use super::holder::{Holder, NoCulprit};
use super::migrations::QueuePath;
use super::occupancy::before_handover;
use super::queue::RunnableSpan;
use super::run_sums::{RunSums, Throttled, is_long};
use super::timeline::{CpuSlice, Timeline};
use crate::{Grouping, Selection, Split, add};
use tracer_format::schema::{Nanos, Run, State, Wait};
use tracer_format::sort::sorted;

/// The limits on the steps taken and on the pairs of victim and culprit, within which every culprit
/// is named. Each is a fixed number plus an allowance for each run. One thread's waits do not
/// overlap, so a single victim takes one step for each run.
const MAX_STEPS: (usize, usize) = (if cfg!(test) { 1 << 12 } else { 1 << 22 }, 32);
const MAX_PAIRS: (usize, usize) = (if cfg!(test) { 1 << 8 } else { 1 << 16 }, 1);

#[derive(Clone, Copy, Default)]
pub struct BlamedTime {
    pub dur: Nanos,
    /// The number of waits that ended with this holder handing over the CPU.
    pub handovers: u64,
}

#[derive(Default)]
pub struct BlameTotals {
    /// The blamed time, by victim and holder.
    pub blamed: FxHashMap<(u32, Holder), BlamedTime>,
    /// Each victim's own time on a CPU.
    pub cpu: FxHashMap<u32, Nanos>,
    /// Run-queue time that may have been throttling, which the kernel did not show.
    pub maybe_throttled: Nanos,
    /// The work that the sweep took. See [`Timeline::steps`].
    #[cfg(test)]
    pub steps: usize,
    /// Whether naming every culprit cost too much. If so, the other fields are empty.
    pub gave_up: bool,
}

impl BlameTotals {
    fn hand_over(&mut self, victim: u32, prev: Option<Holder>) {
        if let Some(prev) = prev {
            self.blamed.entry((victim, prev)).or_default().handovers += 1;
        }
    }

    fn charge(&mut self, victim: u32, holder: Holder, dur: Nanos) {
        if dur > 0 {
            add(&mut self.blamed.entry((victim, holder)).or_default().dur, dur);
        }
    }
}

/// The fields of a wait that the sweep needs, ordered by the wait's end. Tasks are given by their
/// position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct WaitFields {
    end: Nanos,
    ts: Nanos,
    runnable_since: Nanos,
    /// The wait's runnable time within the window.
    inside: Nanos,
    runq: Nanos,
    throttled: Option<Nanos>,
    preempted: bool,
    task: u32,
    cpu: Option<i32>,
    prev: Option<u32>,
    prev_dur: Option<Nanos>,
    queue_path: QueuePath,
    moved_at: Nanos,
    /// Whether the trace leaves it open if a quota throttled the thread.
    hides_throttling: bool,
}

impl WaitFields {
    fn of(wait: &Wait, selection: &Selection) -> Result<Self> {
        let Selection { window, tasks, .. } = selection;
        let Split { woken, end, runq, throttled } = Split::of(wait);
        Ok(Self {
            end,
            ts: wait.ts,
            runnable_since: woken,
            inside: window.clip(woken, end),
            runq,
            throttled: wait.throttled_dur.map(|_| throttled),
            preempted: wait.state == State::Preempted,
            task: tasks.position(wait.task_id)? as u32,
            cpu: wait.cpu,
            prev: wait.prev_task_id.map(|id| tasks.position(id)).transpose()?.map(|at| at as u32),
            prev_dur: wait.prev_dur,
            queue_path: QueuePath::of(wait),
            moved_at: QueuePath::moved_at(wait),
            hides_throttling: wait.throttled_dur.is_none() && wait.maybe_throttled.is_none(),
        })
    }
}

struct Sweep<'a> {
    selection: &'a Selection,
    groups: &'a BlameGroups<'a>,
    timeline: Timeline,
    throttled_cgroups: &'a ThrottledCgroups<'a>,
    /// For each task, the index of its thread in `last_runs`.
    threads: Vec<usize>,
    /// The end and the CPU of each thread's latest run.
    last_runs: Vec<Option<(Nanos, i32)>>,
    runs: usize,
    run_sums: RunSums,
    /// Whether small culprits may be merged into [`Holder::Others`]. If not, every slice of a wait
    /// with many culprits is visited.
    merges_small_culprits: bool,
    totals: BlameTotals,
}

pub fn sweep(selection: &Selection, groups: &BlameGroups) -> Result<BlameTotals> {
    let whole = attempt(selection, groups, false)?;
    // The sweep restarts, so that the waits before the limit was reached are treated like those
    // after it.
    if whole.gave_up { attempt(selection, groups, true) } else { Ok(whole) }
}

/// Makes one pass over the waits. Unless it merges small culprits, it gives up if there are too many.
pub fn attempt(
    selection: &Selection,
    groups: &BlameGroups,
    merges_small_culprits: bool,
) -> Result<BlameTotals> {
    let Selection { trace, window, tasks, .. } = selection;
    // A wait that the window cuts is followed from its start to its end, so that the results of
    // adjoining windows add up.
    let first = Cell::new(window.start());
    let last = Cell::new(window.end());
    let max_lookback = Cell::new(0);
    let mut waits = sorted(|| {
        selection.rows::<Wait>().map(|wait| {
            let wait = WaitFields::of(&wait?, selection)?;
            if wait.runq > 0 && wait.inside > 0 && tasks.all()[wait.task as usize].chosen {
                first.update(|first| first.min(wait.ts));
                last.update(|last| last.max(wait.end));
                max_lookback.update(|max| wait.end.saturating_sub(wait.runnable_since).max(max));
            }
            Ok(wait)
        })
    })?;
    let span = first.get().saturating_sub(1)..last.get();
    let mut runs = sorted(|| {
        trace.rows::<Run>(Some(span.clone())).map(|run| {
            let Run { ts, dur, cpu, task_id, .. } = run?;
            Ok((ts, ts.saturating_add(dur), cpu, tasks.position(task_id)?))
        })
    })?;
    let throttled_cgroups = ThrottledCgroups::read(trace, span.clone())?;
    let mut throttles = sorted(|| throttled_cgroups.spans())?;

    let mut sweep = Sweep {
        selection,
        groups,
        timeline: Timeline::new(Coverage::read(selection)?, max_lookback.get()),
        throttled_cgroups: &throttled_cgroups,
        threads: tasks.leaders(Grouping::Thread),
        last_runs: vec![None; tasks.all().len()],
        runs: 0,
        run_sums: RunSums::default(),
        merges_small_culprits,
        totals: BlameTotals::default(),
    };
    while let Some(wait) = waits.next()? {
        while let Some(run) = runs.next_if(|run| run.0 < wait.end)? {
            sweep.run(run);
        }
        while let Some((start, end, cpu, cgroup)) = throttles.next_if(|it| it.0 < wait.end)? {
            cgroup.into_iter().for_each(|cgroup| sweep.timeline.throttle(cpu, cgroup, start, end));
        }
        sweep.handover(&wait);
        if tasks.all()[wait.task as usize].chosen {
            sweep.blame(&wait);
        }
        if sweep.is_too_expensive() {
            return Ok(BlameTotals { gave_up: true, ..BlameTotals::default() });
        }
    }
    while let Some(run) = runs.next()? {
        sweep.run(run);
    }
    Ok(BlameTotals {
        #[cfg(test)]
        steps: sweep.timeline.steps(),
        ..sweep.totals
    })
}

impl Sweep<'_> {
    fn is_too_expensive(&self) -> bool {
        let max = |(fixed, each): (usize, usize)| fixed + each * self.runs;
        !self.merges_small_culprits
            && (self.timeline.steps() > max(MAX_STEPS) || self.totals.blamed.len() > max(MAX_PAIRS))
    }

    fn run(&mut self, (start, end, cpu, task): (Nanos, Nanos, i32, usize)) {
        let group = self.groups.of(task);
        self.runs += 1;
        self.timeline.hold(cpu, CpuSlice { start, end, holder: Holder::Group(group) });
        self.last_runs[self.threads[task]] = Some((end, cpu));
        let inside = self.selection.window.clip(start, end);
        if inside > 0 && self.selection.tasks.all()[task].chosen {
            add(self.totals.cpu.entry(group).or_default(), inside);
        }
    }

    /// Returns who had the CPU just before the wait ended, or `None` if the kernel hid that.
    fn prev(&self, wait: &WaitFields) -> Option<Holder> {
        let Some(prev) = wait.prev else { return wait.cpu.map(|_| Holder::Idle) };
        let task = &self.selection.tasks.all()[prev as usize];
        let hidden = task.pid.is_none() && &*task.comm == "[unknown]";
        (!hidden).then(|| Holder::Group(self.groups.of(prev as usize)))
    }

    /// Adds what the end of a wait reveals to the timeline. If a task hands over a CPU on which it
    /// has no recorded run, that CPU was not idle.
    fn handover(&mut self, wait: &WaitFields) {
        let (Some(cpu), Some(prev)) = (wait.cpu, wait.prev) else { return };
        let task = &self.selection.tasks.all()[prev as usize];
        if let Some(time) = before_handover(task, wait.prev_dur, wait.end) {
            let holder = Holder::Group(self.groups.of(prev as usize));
            self.runs += 1;
            return self.timeline.hold(cpu, CpuSlice { start: time.start, end: time.end, holder });
        }
        let free = self.timeline.known_until(cpu)..wait.end;
        let unseen = self.timeline.holders(cpu, free).find(|slice| slice.holder == Holder::Idle);
        if let Some(slice) = unseen {
            self.timeline.hold(cpu, CpuSlice { holder: Holder::Unknown(NoCulprit::Gap), ..slice });
        }
    }

    fn blame(&mut self, wait: &WaitFields) {
        let task = wait.task as usize;
        let window = &self.selection.window;
        let victim = self.groups.of(task);
        if wait.runq == 0 || wait.inside == 0 {
            return self.totals.charge(victim, Holder::Throttled, wait.inside);
        }
        if wait.hides_throttling && wait.queue_path != QueuePath::Unknown {
            add(&mut self.totals.maybe_throttled, wait.inside);
        }
        let prev = self.prev(wait).filter(|_| window.contains(wait.end));
        let last_run = self.last_runs[self.threads[task]].filter(|&(end, _)| end == wait.ts);
        let runnable = RunnableSpan {
            time: wait.runnable_since..wait.end,
            last_cpu: last_run.map(|(_, cpu)| cpu),
            preempted: wait.preempted,
            throttled: wait.throttled.is_some_and(|dur| dur > 0),
            cpu: wait.cpu,
            ended_idle: wait.prev.is_none(),
            queue_path: wait.queue_path,
            moved_at: wait.moved_at,
        };
        let timeline = &self.timeline;
        let bounds = &window.bounds;
        let mut summed = |throttled: Option<Throttled>| {
            (self.merges_small_culprits || is_long(timeline, &runnable))
                .then(|| self.run_sums.sum(timeline, (victim, &runnable), bounds, throttled))
                .filter(|sums| self.merges_small_culprits || !sums.contains_key(&Holder::Others))
        };
        let shares = if wait.throttled != Some(0) {
            let cgroups =
                || self.throttled_cgroups.above(&self.selection.tasks.all()[task]).map(|it| it.1);
            let times = &timeline.throttled(runnable.quota_cpu(), cgroups(), runnable.time.start);
            let key = (runnable.quota_cpu(), cgroups().next());
            let outside = summed(Some(Throttled { key, times }))
                .unwrap_or_else(|| runnable.outside(timeline, times, bounds));
            runnable.shares(outside, times, bounds, wait.throttled)
        } else if let Some(sums) = summed(None) {
            sums
        } else {
            self.totals.hand_over(victim, prev);
            return runnable.follow(timeline, |slice| {
                self.totals.charge(victim, slice.holder, window.clip(slice.start, slice.end));
            });
        };
        // A merged culprit's handover goes to `Others`. A row with a handover and no time would
        // make the culprit look like a task outside the scope.
        let is_unnamed = |prev: Holder| {
            let last = || timeline.just_before(wait.cpu?, &runnable.time, wait.end);
            matches!(prev, Holder::Group(group) if group != victim)
                && shares.contains_key(&Holder::Others)
                && !shares.contains_key(&prev)
                && last().is_some_and(|last| last.holder == prev)
        };
        self.totals
            .hand_over(victim, prev.map(|it| if is_unnamed(it) { Holder::Others } else { it }));
        shares.into_iter().for_each(|(holder, dur)| self.totals.charge(victim, holder, dur));
    }
}
