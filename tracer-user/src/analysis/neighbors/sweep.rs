//! Goes through waits as they end, with the runs and throttles that began before.

use std::cell::Cell;
use std::iter;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::parties::Parties;
use super::queue::Stay;
use super::sight::Sight;
use super::timeline::{Held, Timeline};
use super::{Holder, Why};
use crate::analysis::order::sorted;
use crate::analysis::{Grouping, OffCpu, Selection, add};
use crate::schema::{Name, Nanos, Run, State, Throttle, Wait};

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
}

impl Ledger {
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
    /// These two are clipped to the window.
    runq: Nanos,
    throttled: Option<Nanos>,
    was_throttled: bool,
    preempted: bool,
    task: u32,
    cpu: Option<i32>,
    prev: Option<u32>,
}

impl Queued {
    fn of(wait: &Wait, selection: &Selection) -> Result<Self> {
        let Selection { window, tasks, .. } = selection;
        let (end, inside) = (wait.ts.saturating_add(wait.dur.max(0)), OffCpu::of(wait, window));
        let [runq, throttled] =
            [wait.runq_dur, wait.throttled_dur].map(|it| it.unwrap_or(0).max(0));
        Ok(Self {
            end,
            ts: wait.ts,
            runnable_since: end.saturating_sub(runq.saturating_add(throttled)).max(wait.ts),
            runq: inside.runq,
            throttled: inside.throttled,
            was_throttled: throttled > 0,
            preempted: wait.state == State::Preempted,
            task: tasks.position(wait.task_id)? as u32,
            cpu: wait.cpu,
            prev: wait.prev_task_id.map(|id| tasks.position(id)).transpose()?.map(|at| at as u32),
        })
    }
}

struct Sweep<'a> {
    selection: &'a Selection,
    parties: &'a Parties<'a>,
    timeline: Timeline,
    /// The numbers of the groups that were ever throttled.
    cgroups: &'a FxHashMap<Name, usize>,
    /// For each task, its thread's place in `last_runs`.
    threads: Vec<usize>,
    /// The end and the CPU of each thread's latest run.
    last_runs: Vec<Option<(Nanos, i32)>>,
    ledger: Ledger,
}

pub fn sweep(selection: &Selection, parties: &Parties) -> Result<Ledger> {
    let Selection { trace, window, tasks, .. } = selection;
    // A wait that the window cuts is followed whole, so that windows add up.
    let (first, last) = (Cell::new(window.start()), Cell::new(window.end()));
    let reach = Cell::new(0);
    let mut waits = sorted(|| {
        selection.rows::<Wait>().map(|wait| {
            let wait = Queued::of(&wait?, selection)?;
            if wait.runq > 0 && tasks.all()[wait.task as usize].chosen {
                first.update(|first| first.min(wait.ts));
                last.update(|last| last.max(wait.end));
                reach.update(|reach| wait.end.saturating_sub(wait.runnable_since).max(reach));
            }
            Ok(wait)
        })
    })?;
    let span = Some(first.get().saturating_sub(1)..last.get());
    let mut runs = sorted(|| {
        trace.rows::<Run>(span.clone()).map(|run| {
            let Run { ts, dur, cpu, task_id, .. } = run?;
            Ok((ts, ts.saturating_add(dur), cpu, tasks.position(task_id)?))
        })
    })?;
    let mut cgroups = FxHashMap::default();
    for throttle in trace.rows::<Throttle>(span.clone()) {
        let next = cgroups.len();
        throttle?.cgroup.into_iter().for_each(|path| _ = cgroups.entry(path).or_insert(next));
    }
    let mut throttles = sorted(|| {
        trace.rows::<Throttle>(span.clone()).map(|throttle| {
            let Throttle { ts, dur, cpu, cgroup } = throttle?;
            Ok((ts, ts.saturating_add(dur), cpu, cgroup.and_then(|it| cgroups.get(&it).copied())))
        })
    })?;

    let mut sweep = Sweep {
        selection,
        parties,
        timeline: Timeline::new(Sight::read(selection)?, reach.get()),
        cgroups: &cgroups,
        threads: tasks.leaders(Grouping::Thread),
        last_runs: vec![None; tasks.all().len()],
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
    }
    while let Some(run) = runs.next()? {
        sweep.run(run);
    }
    Ok(sweep.ledger)
}

impl Sweep<'_> {
    fn run(&mut self, (start, end, cpu, task): (Nanos, Nanos, i32, usize)) {
        let party = self.parties.of(task);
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
        let (Some(cpu), Some(_)) = (wait.cpu, wait.prev) else { return };
        let free = self.timeline.known_until(cpu)..wait.end;
        let unseen = self.timeline.holders(cpu, free).find(|held| held.holder == Holder::Idle);
        if let Some(held) = unseen {
            self.timeline.hold(cpu, Held { holder: Holder::Unknown(Why::Gap), ..held });
        }
    }

    fn blame(&mut self, wait: &Queued) {
        let (task, window) = (wait.task as usize, &self.selection.window);
        let victim = self.parties.of(task);
        self.ledger.charge(victim, Holder::Throttled, wait.throttled.unwrap_or(0));
        if wait.runq == 0 {
            return;
        }
        if wait.throttled.is_none() {
            add(&mut self.ledger.maybe_throttled, wait.runq);
        }
        if let Some(prev) = self.prev(wait).filter(|_| window.contains(wait.end)) {
            self.ledger.owed.entry((victim, prev)).or_default().handovers += 1;
        }
        let last_run = self.last_runs[self.threads[task]].filter(|&(end, _)| end == wait.ts);
        let stay = Stay {
            time: wait.runnable_since..wait.end,
            last_cpu: last_run.map(|(_, cpu)| cpu),
            preempted: wait.preempted,
            throttled: wait.was_throttled,
            cpu: wait.cpu,
            ended_idle: wait.prev.is_none(),
        };
        match stay.first_cpu().filter(|_| stay.throttled) {
            Some(cpu) => self.blame_around_throttles(wait, &stay, cpu),
            None if stay.throttled => {
                self.ledger.charge(victim, Holder::Unknown(Why::Moved), wait.runq)
            }
            None => stay.follow(&self.timeline, |held| {
                self.ledger.charge(victim, held.holder, window.clip(held.start, held.end));
            }),
        }
    }

    /// The wait says how long the thread was throttled, and `throttles` says when. Where those rows
    /// leave too much time, the surplus could have been anyone's, so it is taken from each holder.
    fn blame_around_throttles(&mut self, wait: &Queued, stay: &Stay, cpu: i32) {
        let Selection { window, tasks, .. } = self.selection;
        let (task, victim) =
            (&tasks.all()[wait.task as usize], self.parties.of(wait.task as usize));
        let ancestors = iter::successors(task.cgroup.as_deref(), |path| {
            path.rsplit_once('/').map(|(parent, _)| parent)
        });
        // The root of a cgroup namespace can have a quota.
        let cgroups = ancestors.chain(["/"]).filter_map(|path| self.cgroups.get(path).copied());
        let throttled = self.timeline.throttled(cpu, cgroups, stay.time.start);
        let mut holders = FxHashMap::<Holder, Nanos>::default();
        stay.follow(&self.timeline, |held| {
            let (start, end) =
                (held.start.max(window.bounds.start), held.end.min(window.bounds.end));
            if start < end {
                let free = end.saturating_sub(start) - throttled.cover(start, end);
                add(holders.entry(held.holder).or_default(), free);
            }
        });
        let seen = holders.values().copied().fold(0, Nanos::saturating_add);
        let (surplus, mut left) = ((seen - wait.runq).max(0), wait.runq);
        for (holder, dur) in holders {
            let proven = (dur - surplus).clamp(0, left);
            self.ledger.charge(victim, holder, proven);
            left -= proven;
        }
        self.ledger.charge(victim, Holder::Unknown(Why::Throttling), left);
    }
}
