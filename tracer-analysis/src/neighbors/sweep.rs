//! Goes through waits as they end, with the runs and throttles that began before.

use std::cell::Cell;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::crowd::{Crowd, Throttled, is_long};
use super::holds::before_handover;
use super::parties::Parties;
use super::queue::Stay;
use super::quotas::Quotas;
use super::route::Route;
use super::sight::Sight;
use super::timeline::{Held, Timeline};
use super::{Holder, Why};
use crate::{Grouping, Selection, Split, add};
use tracer_format::schema::{Nanos, Run, State, Wait};
use tracer_format::sort::sorted;

/// Every culprit is named while that takes no more steps, and makes no more pairs, than these: a
/// fixed number, and so many for each run. A thread's waits do not overlap, so it takes a step a run.
const MAX_STEPS: (usize, usize) = (if cfg!(test) { 1 << 12 } else { 1 << 22 }, 32);
const MAX_PAIRS: (usize, usize) = (if cfg!(test) { 1 << 8 } else { 1 << 16 }, 1);

#[derive(Clone, Copy, Default)]
pub struct Owed {
    pub dur: Nanos,
    /// The waits that ended with this holder handing over the CPU.
    pub handovers: u64,
}

#[derive(Default)]
pub struct Ledger {
    /// By victim and holder.
    pub owed: FxHashMap<(u32, Holder), Owed>,
    /// Each victim's own time on a CPU.
    pub cpu: FxHashMap<u32, Nanos>,
    /// Run-queue time that may have been throttling, which the kernel did not show.
    pub maybe_throttled: Nanos,
    /// See [`Timeline::steps`].
    #[cfg(test)]
    pub steps: usize,
    /// Naming every culprit cost too much, and nothing else here is filled in.
    pub gave_up: bool,
}

impl Ledger {
    fn hand_over(&mut self, victim: u32, prev: Option<Holder>) {
        if let Some(prev) = prev {
            self.owed.entry((victim, prev)).or_default().handovers += 1;
        }
    }

    fn charge(&mut self, victim: u32, holder: Holder, dur: Nanos) {
        if dur > 0 {
            add(&mut self.owed.entry((victim, holder)).or_default().dur, dur);
        }
    }
}

/// A wait. Tasks are given by position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Queued {
    end: Nanos,
    ts: Nanos,
    runnable_since: Nanos,
    /// Its runnable time in the window.
    inside: Nanos,
    runq: Nanos,
    throttled: Option<Nanos>,
    preempted: bool,
    task: u32,
    cpu: Option<i32>,
    prev: Option<u32>,
    prev_dur: Option<Nanos>,
    route: Route,
    moved_at: Nanos,
    /// The trace does not say whether a quota held it.
    hides_quota: bool,
}

impl Queued {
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
            route: Route::of(wait),
            moved_at: Route::moved_at(wait),
            hides_quota: wait.throttled_dur.is_none() && wait.maybe_throttled.is_none(),
        })
    }
}

struct Sweep<'a> {
    selection: &'a Selection,
    parties: &'a Parties<'a>,
    timeline: Timeline,
    quotas: &'a Quotas<'a>,
    /// For each task, its thread's place in `last_runs`.
    threads: Vec<usize>,
    /// The end and the CPU of each thread's latest run.
    last_runs: Vec<Option<(Nanos, i32)>>,
    runs: usize,
    crowd: Crowd,
    /// Small culprits may be [`Holder::Others`]. Otherwise a wait that has many is walked through.
    folds: bool,
    ledger: Ledger,
}

pub fn sweep(selection: &Selection, parties: &Parties) -> Result<Ledger> {
    let whole = attempt(selection, parties, false)?;
    // It begins again, so that the waits before the limit are treated like those after it.
    if whole.gave_up { attempt(selection, parties, true) } else { Ok(whole) }
}

pub fn attempt(selection: &Selection, parties: &Parties, folds: bool) -> Result<Ledger> {
    let Selection { trace, window, tasks, .. } = selection;
    // A wait that the window cuts is followed whole, so that windows add up.
    let (first, last) = (Cell::new(window.start()), Cell::new(window.end()));
    let reach = Cell::new(0);
    let mut waits = sorted(|| {
        selection.rows::<Wait>().map(|wait| {
            let wait = Queued::of(&wait?, selection)?;
            if wait.runq > 0 && wait.inside > 0 && tasks.all()[wait.task as usize].chosen {
                first.update(|first| first.min(wait.ts));
                last.update(|last| last.max(wait.end));
                reach.update(|reach| wait.end.saturating_sub(wait.runnable_since).max(reach));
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
    let quotas = Quotas::read(trace, span.clone())?;
    let mut throttles = sorted(|| quotas.spans())?;

    let mut sweep = Sweep {
        selection,
        parties,
        timeline: Timeline::new(Sight::read(selection)?, reach.get()),
        quotas: &quotas,
        threads: tasks.leaders(Grouping::Thread),
        last_runs: vec![None; tasks.all().len()],
        runs: 0,
        crowd: Crowd::default(),
        folds,
        ledger: Ledger::default(),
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
        if sweep.is_too_dear() {
            return Ok(Ledger { gave_up: true, ..Ledger::default() });
        }
    }
    while let Some(run) = runs.next()? {
        sweep.run(run);
    }
    Ok(Ledger {
        #[cfg(test)]
        steps: sweep.timeline.steps(),
        ..sweep.ledger
    })
}

impl Sweep<'_> {
    fn is_too_dear(&self) -> bool {
        let most = |(fixed, each): (usize, usize)| fixed + each * self.runs;
        !self.folds
            && (self.timeline.steps() > most(MAX_STEPS) || self.ledger.owed.len() > most(MAX_PAIRS))
    }

    fn run(&mut self, (start, end, cpu, task): (Nanos, Nanos, i32, usize)) {
        let party = self.parties.of(task);
        self.runs += 1;
        self.timeline.hold(cpu, Held { start, end, holder: Holder::Party(party) });
        self.last_runs[self.threads[task]] = Some((end, cpu));
        let inside = self.selection.window.clip(start, end);
        if inside > 0 && self.selection.tasks.all()[task].chosen {
            add(self.ledger.cpu.entry(party).or_default(), inside);
        }
    }

    /// Who had the CPU just before a wait ended. `None` where the kernel hid that.
    fn prev(&self, wait: &Queued) -> Option<Holder> {
        let Some(prev) = wait.prev else { return wait.cpu.map(|_| Holder::Idle) };
        let task = &self.selection.tasks.all()[prev as usize];
        let hidden = task.pid.is_none() && &*task.comm == "[unknown]";
        (!hidden).then(|| Holder::Party(self.parties.of(prev as usize)))
    }

    /// A task that hands over a CPU on which it has no run shows that the CPU was not just idle.
    fn handover(&mut self, wait: &Queued) {
        let (Some(cpu), Some(prev)) = (wait.cpu, wait.prev) else { return };
        let task = &self.selection.tasks.all()[prev as usize];
        if let Some(time) = before_handover(task, wait.prev_dur, wait.end) {
            let holder = Holder::Party(self.parties.of(prev as usize));
            self.runs += 1;
            return self.timeline.hold(cpu, Held { start: time.start, end: time.end, holder });
        }
        let free = self.timeline.known_until(cpu)..wait.end;
        let unseen = self.timeline.holders(cpu, free).find(|held| held.holder == Holder::Idle);
        if let Some(held) = unseen {
            self.timeline.hold(cpu, Held { holder: Holder::Unknown(Why::Gap), ..held });
        }
    }

    fn blame(&mut self, wait: &Queued) {
        let (task, window) = (wait.task as usize, &self.selection.window);
        let victim = self.parties.of(task);
        if wait.runq == 0 || wait.inside == 0 {
            return self.ledger.charge(victim, Holder::Throttled, wait.inside);
        }
        if wait.hides_quota && wait.route != Route::Unknown {
            add(&mut self.ledger.maybe_throttled, wait.inside);
        }
        let prev = self.prev(wait).filter(|_| window.contains(wait.end));
        let last_run = self.last_runs[self.threads[task]].filter(|&(end, _)| end == wait.ts);
        let stay = Stay {
            time: wait.runnable_since..wait.end,
            last_cpu: last_run.map(|(_, cpu)| cpu),
            preempted: wait.preempted,
            throttled: wait.throttled.is_some_and(|dur| dur > 0),
            cpu: wait.cpu,
            ended_idle: wait.prev.is_none(),
            route: wait.route,
            moved_at: wait.moved_at,
        };
        let (timeline, bounds) = (&self.timeline, &window.bounds);
        let mut summed = |throttled: Option<Throttled>| {
            (self.folds || is_long(timeline, &stay))
                .then(|| self.crowd.sum(timeline, (victim, &stay), bounds, throttled))
                .filter(|sums| self.folds || !sums.contains_key(&Holder::Others))
        };
        let shares = if wait.throttled != Some(0) {
            let groups = || self.quotas.above(&self.selection.tasks.all()[task]).map(|it| it.1);
            let times = &timeline.throttled(stay.quota_cpu(), groups(), stay.time.start);
            let key = (stay.quota_cpu(), groups().next());
            let outside = summed(Some(Throttled { key, times }))
                .unwrap_or_else(|| stay.outside(timeline, times, bounds));
            stay.shares(outside, times, bounds, wait.throttled)
        } else if let Some(sums) = summed(None) {
            sums
        } else {
            self.ledger.hand_over(victim, prev);
            return stay.follow(timeline, |held| {
                self.ledger.charge(victim, held.holder, window.clip(held.start, held.end));
            });
        };
        // One that ran, and got a row with no time, would pass for a task outside the scope.
        let is_unnamed = |prev: Holder| {
            let last = || timeline.just_before(wait.cpu?, &stay.time, wait.end);
            matches!(prev, Holder::Party(party) if party != victim)
                && shares.contains_key(&Holder::Others)
                && !shares.contains_key(&prev)
                && last().is_some_and(|last| last.holder == prev)
        };
        self.ledger
            .hand_over(victim, prev.map(|it| if is_unnamed(it) { Holder::Others } else { it }));
        shares.into_iter().for_each(|(holder, dur)| self.ledger.charge(victim, holder, dur));
    }
}
