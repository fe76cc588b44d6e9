//! Sums samples, runs and waits.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::within::Within;
use super::{Activity, ProfileQuery, Time, total};
use crate::Split;
use crate::export::Source;
use tracer_format::schema::{Name, Nanos, Run, Sample, StackId, Wait};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    /// Its position.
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

pub fn tally(source: &Source, question: &ProfileQuery, within: &Within) -> Result<Sums> {
    let mut sums =
        if question.time == Time::Wait { Sums::default() } else { samples(source, within)? };
    if question.time == Time::Wall {
        fit_to_runs(source, within, &mut sums)?;
    }
    if question.time != Time::Cpu {
        waits(source, question, within, &mut sums)?;
    }
    Ok(sums)
}

/// Two events that measure time would count it twice, so only the one that saw most is used.
fn samples(source: &Source, within: &Within) -> Result<Sums> {
    let (tasks, window) = (&source.selection.tasks, &source.selection.window);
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
    let most = events.into_values().max_by_key(|sums| total(sums.values().map(|sum| sum.dur)));
    Ok(most.unwrap_or_default())
}

/// Shares each task's exact CPU time among its samples, so that with its waits it adds up to its life.
fn fit_to_runs(source: &Source, within: &Within, sums: &mut Sums) -> Result<()> {
    let (tasks, window) = (&source.selection.tasks, &source.selection.window);
    let (mut ran, mut sampled) = (vec![0; tasks.all().len()], vec![0; tasks.all().len()]);
    for run in source.rows::<Run>() {
        let run = run?;
        if let Some(task) = tasks.chosen(run.task_id)? {
            let (thread, end) = (tasks.all()[task].thread_id, run.ts.saturating_add(run.dur));
            ran[task] = within.clip(thread, window, run.ts, end).saturating_add(ran[task]);
        }
    }
    sums.iter()
        .for_each(|(key, sum)| sampled[key.task] = sum.dur.saturating_add(sampled[key.task]));
    for (key, sum) in sums.iter_mut() {
        // Each takes its share of what is left, so rounding loses nothing.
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

fn waits(source: &Source, question: &ProfileQuery, within: &Within, sums: &mut Sums) -> Result<()> {
    let (tasks, window) = (&source.selection.tasks, &source.selection.window);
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
            let reasons = &question.reasons;
            let wanted =
                reasons.is_empty() || reasons.iter().any(|it| it.takes(activity, wait.state));
            if wanted && dur > 0 {
                sums.entry(Key { task, stack: wait.stack_id, activity }).or_default().add(dur);
            }
        }
    }
    Ok(())
}

fn share(dur: Nanos, part: Nanos, whole: Nanos) -> Nanos {
    (i128::from(dur) * i128::from(part) / i128::from(whole.max(1))) as Nanos
}
