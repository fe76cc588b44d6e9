//! Choosing a thread and a stretch of its life.

use std::ops::Range;

use anyhow::{Context, Result, bail};

use super::Subject;
use crate::command::Launched;
use crate::{Grouping, OffCpu, Selection, Window, add};
use tracer_format::schema::{Nanos, Run, Wait, WaitReason};
use tracer_format::store::TraceState;

impl Subject {
    /// As much of `time` as the thread was recorded for. Of several with the id, the last to begin by then.
    pub fn thread(selection: &Selection, tid: i32, time: Range<Nanos>) -> Result<Self> {
        let tasks =
            selection.tasks.all().iter().enumerate().filter(|(_, task)| task.tid == Some(tid));
        let (task, _) = (tasks.max_by_key(|(_, task)| (task.since < time.end, task.since)))
            .with_context(|| {
                format!("the trace has no thread {tid}; `tracer report --by thread` lists them")
            })?;
        Self::life(selection, task, time)?.with_context(|| {
            format!(
                "thread {tid} has no runs or waits then: it was outside the scope, or did not exist"
            )
        })
    }

    /// From its exec to its exit. `None` if no command was launched.
    pub fn command(selection: &Selection) -> Result<Option<Self>> {
        let Selection { trace, window, .. } = selection;
        const INSTEAD: &str = "explain a thread with --tid, or a call with --slowest";
        let manifest = trace.manifest();
        if manifest.state == TraceState::Unknown && manifest.settings.is_none() {
            bail!("only the lost manifest said whether a command was launched; {INSTEAD}");
        }
        if manifest.settings().command_pid.is_none() {
            return Ok(None);
        }
        let Some(Launched { exec: start, task, end }) = Launched::find(selection)? else {
            let or = if trace.damage().is_empty() { "" } else { ", or in a damaged file" };
            bail!("the launched command was outside the scope{or}; {INSTEAD}");
        };
        let time = start.max(window.start())..window.end();
        let main = Self::life(selection, task, time.clone())?;
        let main = main.context("the launched command did not run between --from and --to")?;
        if let Some((last, _)) = end {
            // The first thread may end long before the rest. Otherwise the last is just one that was killed.
            let end = Self::life(selection, last, time)?.map_or(0, |last| last.time.end);
            if end.saturating_sub(main.time.end) > main.dur() / 10 {
                return Ok(Some(Self { time: main.time.start..end, task: last, call: None }));
            }
        }
        Ok(Some(main))
    }

    /// The chosen thread that waited longest for a CPU, a quota or a disk; failing that, the busiest.
    pub fn most_delayed(selection: &Selection, time: Range<Nanos>) -> Result<Option<Self>> {
        let Selection { trace, tasks, .. } = selection;
        let window = Window { bounds: time.clone(), ..selection.window.clone() };
        let threads = tasks.leaders(Grouping::Thread);
        let mut scores = vec![None::<(Nanos, Nanos)>; threads.len()];
        for wait in trace.rows::<Wait>(Some(time.clone())) {
            let wait = wait?;
            let inside = window.clip(wait.ts, wait.ts.saturating_add(wait.dur));
            if let Some(task) = tasks.chosen(wait.task_id)?.filter(|_| inside > 0) {
                let OffCpu { runq, throttled, .. } = OffCpu::of(&wait, &window);
                let storage = matches!(wait.reason, Some(WaitReason::Disk | WaitReason::PageFault));
                let held =
                    if storage { inside } else { runq.saturating_add(throttled.unwrap_or(0)) };
                add(&mut scores[threads[task]].get_or_insert_default().0, held);
            }
        }
        for run in trace.rows::<Run>(Some(time.clone())) {
            let run = run?;
            let inside = window.clip(run.ts, run.ts.saturating_add(run.dur));
            if let Some(task) = tasks.chosen(run.task_id)?.filter(|_| inside > 0) {
                add(&mut scores[threads[task]].get_or_insert_default().1, inside);
            }
        }
        // Every thread is held up a little.
        let notable = time.end.saturating_sub(time.start) / 100;
        let score = |(held, ran): (Nanos, Nanos)| (if held >= notable { held } else { 0 }, ran);
        let scored = scores.iter().enumerate().filter_map(|(task, it)| Some((score((*it)?), task)));
        scored.max().map_or(Ok(None), |(_, task)| Self::life(selection, task, time))
    }

    /// Only its two ends are read, in windows that grow until they hold a row of the thread.
    fn life(selection: &Selection, task: usize, time: Range<Nanos>) -> Result<Option<Self>> {
        let search = |window: &dyn Fn(Nanos) -> Range<Nanos>| {
            let mut reach: Nanos = 1_000_000;
            loop {
                let part = window(reach);
                match Self::life_within(selection, task, part.clone())? {
                    None if part != time => reach = reach.saturating_mul(32),
                    found => return anyhow::Ok(found),
                }
                if reach == Nanos::MAX {
                    return Self::life_within(selection, task, time.clone());
                }
            }
        };
        let first = search(&|reach| time.start..time.start.saturating_add(reach).min(time.end))?;
        let Some(Range { start, .. }) = first.map(|first| first.time) else { return Ok(None) };
        let last = search(&|reach| time.end.saturating_sub(reach).max(time.start)..time.end)?;
        Ok(last.map(|last| Self { time: start..last.time.end, ..last }))
    }

    fn life_within(selection: &Selection, task: usize, time: Range<Nanos>) -> Result<Option<Self>> {
        let Selection { trace, tasks, .. } = selection;
        let runs = trace
            .rows::<Run>(Some(time.clone()))
            .map(|run| run.map(|it| (it.ts, it.dur, it.task_id)));
        let waits = trace
            .rows::<Wait>(Some(time.clone()))
            .map(|wait| wait.map(|it| (it.ts, it.dur, it.task_id)));
        let mut life = None::<Self>;
        for row in runs.chain(waits) {
            let (ts, dur, id) = row?;
            let (start, end) = (ts.max(time.start), ts.saturating_add(dur).min(time.end));
            let position = tasks.position(id)?;
            if start < end && tasks.all()[position].thread_id == tasks.all()[task].thread_id {
                let life =
                    life.get_or_insert(Self { time: start..end, task: position, call: None });
                life.time.start = life.time.start.min(start);
                if end > life.time.end {
                    (life.time.end, life.task) = (end, position);
                }
            }
        }
        Ok(life)
    }
}
