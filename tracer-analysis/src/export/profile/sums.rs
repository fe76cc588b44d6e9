//! Adds up the time of samples, runs and waits by task, stack and activity.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::activity::Activity;
use super::query::{ProfileQuery, Time};
use super::within::Within;
use crate::Split;
use crate::export::source::Source;
use tracer_format::schema::{Name, Nanos, Run, Sample, StackId, Wait};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    /// The task's position in the selection.
    pub task: usize,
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
        self.dur = self.dur.saturating_add(dur);
    }
}

type Sums = FxHashMap<Key, Sum>;

pub fn read(source: &Source, query: &ProfileQuery, within: &Within) -> Result<Sums> {
    let mut sums =
        if query.time == Time::Wait { Sums::default() } else { samples(source, within)? };
    if query.time == Time::Wall {
        fit_to_runs(source, within, &mut sums)?;
    }
    if query.time != Time::Cpu {
        waits(source, query, within, &mut sums)?;
    }
    Ok(sums)
}

/// If two sampled events both measure CPU time, adding them would count it twice. So only the event
/// with the larger total is used.
fn samples(source: &Source, within: &Within) -> Result<Sums> {
    let tasks = &source.selection.tasks;
    let window = &source.selection.window;
    let mut events = BTreeMap::<Name, Sums>::new();
    for sample in source.rows::<Sample>() {
        let sample = sample?;
        if let Some(dur) = sample.cpu_dur.filter(|&dur| dur > 0 && window.contains(sample.ts))
            && let Some(task) = tasks.chosen(sample.task_id)?
            && within.contains(tasks.all()[task].thread_id, sample.ts)
        {
            let key = Key { task, stack: sample.stack_id, activity: Activity::Running };
            events.entry(sample.event).or_default().entry(key).or_default().add(dur);
        }
    }
    let largest = events.into_values().max_by_key(|sums| total(sums.values().map(|sum| sum.dur)));
    Ok(largest.unwrap_or_default())
}

/// Scales each task's samples to the exact CPU time of its runs, so that CPU time and waits
/// together add up to the task's lifetime. A task that ran but was never sampled gets its time
/// without a stack.
fn fit_to_runs(source: &Source, within: &Within, sums: &mut Sums) -> Result<()> {
    let tasks = &source.selection.tasks;
    let window = &source.selection.window;
    let (mut ran, mut sampled) = (vec![0; tasks.all().len()], vec![0; tasks.all().len()]);
    for run in source.rows::<Run>() {
        let run = run?;
        if let Some(task) = tasks.chosen(run.task_id)? {
            let thread = tasks.all()[task].thread_id;
            let end = run.ts.saturating_add(run.dur);
            ran[task] = within.clip(thread, window, run.ts, end).saturating_add(ran[task]);
        }
    }
    sums.iter()
        .for_each(|(key, sum)| sampled[key.task] = sum.dur.saturating_add(sampled[key.task]));
    for (key, sum) in sums.iter_mut() {
        // Each sum takes its share of the time that is left, so rounding loses nothing.
        let weight = sum.dur.min(sampled[key.task]);
        sum.dur = share(ran[key.task], weight, sampled[key.task]);
        ran[key.task] -= sum.dur;
        sampled[key.task] -= weight;
    }
    for (task, dur) in ran.into_iter().enumerate().filter(|&(_, dur)| dur > 0) {
        sums.entry(Key { task, stack: None, activity: Activity::Running }).or_default().dur += dur;
    }
    Ok(())
}

fn waits(source: &Source, query: &ProfileQuery, within: &Within, sums: &mut Sums) -> Result<()> {
    let tasks = &source.selection.tasks;
    let window = &source.selection.window;
    for wait in source.rows::<Wait>() {
        let wait = wait?;
        let Some(task) = tasks.chosen(wait.task_id)? else { continue };
        let clip = |start, end| within.clip(tasks.all()[task].thread_id, window, start, end);
        let split @ Split { woken, end, .. } = Split::of(&wait);
        let inside = clip(woken, end);
        let throttled = split.throttled_in(inside);
        let blocked = if wait.runq_dur.is_some() { Activity::Blocked } else { Activity::Unsplit };
        let parts = [
            (blocked(wait.reason), clip(wait.ts, woken)),
            (Activity::Queued, inside - throttled),
            (Activity::Throttled, throttled),
        ];
        for (activity, dur) in parts {
            let reasons = &query.reasons;
            let wanted =
                reasons.is_empty() || reasons.iter().any(|it| it.selects(activity, wait.state));
            if wanted && dur > 0 {
                sums.entry(Key { task, stack: wait.stack_id, activity }).or_default().add(dur);
            }
        }
    }
    Ok(())
}

pub fn total(durs: impl Iterator<Item = Nanos>) -> Nanos {
    durs.fold(0, Nanos::saturating_add)
}

fn share(dur: Nanos, part: Nanos, whole: Nanos) -> Nanos {
    (i128::from(dur) * i128::from(part) / i128::from(whole.max(1))) as Nanos
}
