//! Adds up the time of samples, runs and waits by owner, stack and activity.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::activity::Activity;
use super::carried::{AsyncTasks, Carried, Piece, divide};
use super::query::{ProfileQuery, Time};
use super::within::Within;
use crate::export::source::Source;
use crate::parking::{Parts, Points};
use crate::retries::Sites;
use crate::{Grouping, Split, add};
use tracer_format::schema::{
    AsyncState, Name, Nanos, Run, Sample, StackId, State, Wait, WaitReason,
};

/// Whose time it is: a thread's, or that of one process's async tasks of one name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner {
    /// The position in the selection of the thread's task, or of the one that leads the process.
    pub task: usize,
    /// An index into [`AsyncTasks::names`].
    pub name: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub owner: Owner,
    pub stack: Option<StackId>,
    pub activity: Activity,
}

#[derive(Default)]
pub struct Sum {
    pub count: i64,
    pub dur: Nanos,
}

impl Sum {
    fn add(&mut self, dur: Nanos) {
        self.count += 1;
        add(&mut self.dur, dur);
    }
}

type Sums = FxHashMap<Key, Sum>;

struct Reader<'a> {
    source: &'a Source<'a>,
    query: &'a ProfileQuery,
    within: &'a Within,
    async_tasks: Option<&'a AsyncTasks>,
    processes: Vec<usize>,
}

/// Also returns the time of the idle async tasks that it leaves out.
pub fn read(
    source: &Source,
    query: &ProfileQuery,
    within: &Within,
    async_tasks: Option<&AsyncTasks>,
) -> Result<(Sums, Nanos)> {
    let processes = source.selection.tasks.leaders(Grouping::Process);
    let reader = Reader { source, query, within, async_tasks, processes };
    let mut sums = if query.time == Time::Wait { Sums::default() } else { reader.samples()? };
    if query.time == Time::Wall {
        reader.fit_to_runs(&mut sums)?;
    }
    if query.time != Time::Cpu {
        reader.waits(&mut sums)?;
    }
    let idle = async_tasks.map_or(Ok(0), |tasks| reader.async_waits(tasks, &mut sums))?;
    Ok((sums, idle))
}

impl Reader<'_> {
    fn owner(&self, task: usize, carried: Option<Carried>) -> Owner {
        let task = if carried.is_some() { self.processes[task] } else { task };
        Owner { task, name: carried.map(|it| it.name) }
    }

    /// Returns how much of `start..end` counts, of a thread and the task that it carried.
    fn clip(&self, task: usize, carried: Option<Carried>, start: Nanos, end: Nanos) -> Nanos {
        let selection = self.source.selection;
        let thread = selection.tasks.all()[task].thread_id;
        self.within.clip(Some(thread), carried.map(|it| it.id), &selection.window, start, end)
    }

    /// If two sampled events both measure CPU time, adding them would count it twice. So only the
    /// event with the larger total is used.
    fn samples(&self) -> Result<Sums> {
        let tasks = &self.source.selection.tasks;
        let window = &self.source.selection.window;
        let names = RefCell::<IndexSet<Name, FxBuildHasher>>::default();
        let piece = |sample: Sample| {
            let Sample { ts, stack_id, async_id, .. } = sample;
            let dur = sample.cpu_dur.filter(|&dur| dur > 0 && window.contains(ts));
            Ok(dur.zip(tasks.chosen(sample.task_id)?).map(|(dur, task)| {
                let event = names.borrow_mut().insert_full(sample.event).0;
                Piece { ts, end: ts.saturating_add(1), task, row: (event, dur, stack_id, async_id) }
            }))
        };
        let mut events = BTreeMap::<usize, Sums>::new();
        divide(self.source, self.async_tasks, piece, |Piece { ts, task, row, .. }, carried| {
            let (event, dur, stack, id) = row;
            if self.within.contains(tasks.all()[task].thread_id, carried.map(|it| it.id).or(id), ts)
            {
                let key =
                    Key { owner: self.owner(task, carried), stack, activity: Activity::Running };
                events.entry(event).or_default().entry(key).or_default().add(dur);
            }
        })?;
        let names = names.into_inner();
        let rank = |(event, sums): &(usize, Sums)| {
            (total(sums.values().map(|sum| sum.dur)), names[*event].clone())
        };
        Ok(events.into_iter().max_by_key(rank).map(|(_, sums)| sums).unwrap_or_default())
    }

    /// Scales each owner's samples to the exact CPU time of its runs, so that CPU time and waits
    /// together add up to its lifetime. One that ran but was never sampled gets its time without a
    /// stack.
    fn fit_to_runs(&self, sums: &mut Sums) -> Result<()> {
        let tasks = &self.source.selection.tasks;
        let piece = |Run { ts, dur, task_id, .. }| {
            let end = ts.saturating_add(dur);
            Ok(tasks.chosen(task_id)?.map(|task| Piece { ts, end, task, row: () }))
        };
        // By owner: the time that it ran, and the time that its samples stand for.
        let mut times = FxHashMap::<Owner, (Nanos, Nanos)>::default();
        divide(self.source, self.async_tasks, piece, |Piece { ts, end, task, .. }, carried| {
            let (ran, _) = times.entry(self.owner(task, carried)).or_default();
            add(ran, self.clip(task, carried, ts, end));
        })?;
        sums.iter().for_each(|(key, sum)| add(&mut times.entry(key.owner).or_default().1, sum.dur));
        for (key, sum) in sums.iter_mut() {
            // Each sum takes its share of the time that is left, so rounding loses nothing.
            let (ran, sampled) = times.entry(key.owner).or_default();
            let weight = sum.dur.min(*sampled);
            sum.dur = share(*ran, weight, *sampled);
            *ran -= sum.dur;
            *sampled -= weight;
        }
        for (owner, (dur, _)) in times.into_iter().filter(|(_, (ran, _))| *ran > 0) {
            let key = Key { owner, stack: None, activity: Activity::Running };
            add(&mut sums.entry(key).or_default().dur, dur);
        }
        Ok(())
    }

    fn wants(&self, activity: Activity, state: State) -> bool {
        let reasons = &self.query.reasons;
        reasons.is_empty() || reasons.iter().any(|it| it.selects(activity, state))
    }

    fn waits(&self, sums: &mut Sums) -> Result<()> {
        let tasks = &self.source.selection.tasks;
        let piece = |wait: Wait| {
            let split = Split::of(&wait);
            let row = (split, wait.runq_dur.is_some(), wait.reason, wait.state, wait.stack_id);
            Ok(tasks.chosen(wait.task_id)?.map(|task| Piece {
                ts: wait.ts,
                end: split.end,
                task,
                row,
            }))
        };
        divide(self.source, self.async_tasks, piece, |Piece { ts, end, task, row }, carried| {
            let (split, is_split, reason, state, stack) = row;
            // While a thread has no task, the time is counted by the tasks' own waits, or is nobody's.
            let awaits_a_task = self.async_tasks.filter(|it| {
                use WaitReason::{Futex, Poll, Sleep};
                carried.is_none()
                    && self.query.within.is_none()
                    && matches!(reason, None | Some(Futex | Poll | Sleep))
                    && it.carriers.has(&tasks.all()[task])
            });
            let clip = |start: Nanos, end: Nanos| match awaits_a_task {
                None => self.clip(task, carried, start, end),
                Some(AsyncTasks { gaps, .. }) => total(
                    gaps.touching(start, end)
                        .map(|gap| self.clip(task, None, gap.0.max(start), gap.1.min(end))),
                ),
            };
            let inside = clip(split.woken.max(ts), end);
            let throttled = split.throttled_in(inside);
            let blocked = if is_split { Activity::Blocked } else { Activity::Unsplit };
            let parts = [
                (blocked(reason), clip(ts, split.woken.min(end))),
                (Activity::Queued, inside - throttled),
                (Activity::Throttled, throttled),
            ];
            for (activity, dur) in parts {
                if dur > 0 && self.wants(activity, state) {
                    let key = Key { owner: self.owner(task, carried), stack, activity };
                    sums.entry(key).or_default().add(dur);
                }
            }
        })
    }

    /// Returns the time that it leaves out as idle.
    fn async_waits(&self, async_tasks: &AsyncTasks, sums: &mut Sums) -> Result<Nanos> {
        let selection = self.source.selection;
        let (window, sites) = (&selection.window, Sites::read(&selection.trace)?);
        let mut points = Points::new(selection, &sites)?;
        let mut by_point = FxHashMap::<(usize, Key), Sum>::default();
        points.read(&window.bounds, |point, _, wait| {
            let Some(task) = selection.tasks.chosen(wait.task_id)? else { return Ok(()) };
            let Parts { woken, end } = Parts::of(wait);
            let is_split = wait.runq_dur.is_some() || wait.cut;
            let parked = if is_split { Activity::Parked } else { Activity::ParkedOrQueued };
            let state = match wait.state {
                AsyncState::Yielded => State::Preempted,
                AsyncState::New => State::New,
                _ => State::Running,
            };
            let parts =
                [(parked(wait.reason), wait.ts, woken), (Activity::InRuntimeQueue, woken, end)];
            for (activity, start, end) in parts {
                let dur = self.within.clip(None, Some(wait.async_id), window, start, end);
                if dur > 0 && self.wants(activity, state) {
                    let name = Some(async_tasks.name_index(wait.name.as_ref(), wait.runtime));
                    let owner = Owner { task: self.processes[task], name };
                    let key = Key { owner, stack: wait.stack_id, activity };
                    by_point.entry((point, key)).or_default().add(dur);
                }
            }
            Ok(())
        })?;
        let (is_idle, mut idle) = (points.idle()?, 0);
        let keeps_idle = self.query.idle || self.query.within.is_some();
        for ((point, key), Sum { count, dur }) in by_point {
            if is_idle[point] && !keeps_idle && key.activity != Activity::InRuntimeQueue {
                add(&mut idle, dur);
            } else {
                let sum = sums.entry(key).or_default();
                sum.count += count;
                add(&mut sum.dur, dur);
            }
        }
        Ok(idle)
    }
}

pub fn total(durs: impl Iterator<Item = Nanos>) -> Nanos {
    durs.fold(0, Nanos::saturating_add)
}

fn share(dur: Nanos, part: Nanos, whole: Nanos) -> Nanos {
    (i128::from(dur) * i128::from(part) / i128::from(whole.max(1))) as Nanos
}
