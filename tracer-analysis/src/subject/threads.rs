//! Chooses a thread, and an interval of its lifetime.

use std::ops::Range;

use anyhow::{Context, Result, bail};

use super::interval::Subject;
use crate::Launched;
use crate::{Grouping, OffCpu, Selection, Window, add};
use tracer_format::schema::{Nanos, Run, Wait, WaitReason};
use tracer_format::store::TraceState;

impl Subject {
    /// Returns as much of `time` as the thread was recorded for. If several threads had this id, it
    /// is the last that had begun by then.
    pub fn thread(selection: &Selection, tid: i32, time: Range<Nanos>) -> Result<Self> {
        let tasks =
            selection.tasks.all().iter().enumerate().filter(|(_, task)| task.tid == Some(tid));
        let (task, _) = (tasks.max_by_key(|(_, task)| (task.since < time.end, task.since)))
            .with_context(|| {
                format!("the trace has no thread {tid}; `tracer report --by thread` lists them")
            })?;
        Self::recorded_span(selection, task, time)?.with_context(|| {
            format!(
                "thread {tid} has no runs or waits then: it was outside the scope, or did not exist"
            )
        })
    }

    /// Returns the launched command from its exec to its exit, or `None` if no command was
    /// launched.
    pub fn command(selection: &Selection) -> Result<Option<Self>> {
        let Selection { trace, window, .. } = selection;
        const REMEDY: &str = "explain a thread with --tid, or a call with --slowest";
        let manifest = trace.manifest();
        if manifest.state == TraceState::Unknown && manifest.settings.is_none() {
            bail!("only the lost manifest said whether a command was launched; {REMEDY}");
        }
        if manifest.settings().command_pid.is_none() {
            return Ok(None);
        }
        let Some(Launched { exec: start, task, end }) = Launched::find(selection)? else {
            let or = if trace.damage().is_empty() { "" } else { ", or in a damaged file" };
            bail!("the launched command was outside the scope{or}; {REMEDY}");
        };
        let time = start.max(window.start())..window.end();
        let main = Self::recorded_span(selection, task, time.clone())?;
        let main = main.context("the launched command did not run between --from and --to")?;
        if let Some((last, _)) = end {
            // The main thread may end long before the rest. If it does not, the last thread to exit
            // is just one that was killed.
            let end = Self::recorded_span(selection, last, time)?.map_or(0, |last| last.time.end);
            if end.saturating_sub(main.time.end) > main.dur() / 10 {
                return Ok(Some(Self::of_task(last, main.time.start..end)));
            }
        }
        Ok(Some(main))
    }

    /// Returns the chosen thread that waited longest for a CPU, a quota or a disk, or else the one
    /// that ran longest.
    pub fn most_delayed(selection: &Selection, time: Range<Nanos>) -> Result<Option<Self>> {
        let Selection { trace, tasks, .. } = selection;
        let window = Window { bounds: time.clone(), ..selection.window.clone() };
        let threads = tasks.leaders(Grouping::Thread);
        let mut scores = vec![None::<(Nanos, Nanos)>; threads.len()];
        for wait in trace.rows::<Wait>(Some(time.clone())) {
            let wait = wait?;
            let inside = window.clip(wait.ts, wait.ts.saturating_add(wait.dur));
            if let Some(task) = tasks.chosen(wait.task_id)?
                && inside > 0
            {
                let OffCpu { runq, throttled, .. } = OffCpu::of(&wait, &window);
                let storage = matches!(
                    wait.reason,
                    Some(
                        WaitReason::Disk
                            | WaitReason::PageFault
                            | WaitReason::Memory
                            | WaitReason::Writeback
                    )
                );
                let delayed =
                    if storage { inside } else { runq.saturating_add(throttled.unwrap_or(0)) };
                add(&mut scores[threads[task]].get_or_insert_default().0, delayed);
            }
        }
        for run in trace.rows::<Run>(Some(time.clone())) {
            let run = run?;
            let inside = window.clip(run.ts, run.ts.saturating_add(run.dur));
            if let Some(task) = tasks.chosen(run.task_id)?
                && inside > 0
            {
                add(&mut scores[threads[task]].get_or_insert_default().1, inside);
            }
        }
        // Every thread is delayed a little.
        let notable = time.end.saturating_sub(time.start) / 100;
        let score =
            |(delayed, ran): (Nanos, Nanos)| (if delayed >= notable { delayed } else { 0 }, ran);
        let scored = scores.iter().enumerate().filter_map(|(task, it)| Some((score((*it)?), task)));
        scored.max().map_or(Ok(None), |(_, task)| Self::recorded_span(selection, task, time))
    }

    /// Returns the part of `time` from the thread's first run or wait to its last. Only the two
    /// ends are read, in windows that grow until they hold a row of the thread.
    fn recorded_span(
        selection: &Selection,
        task: usize,
        time: Range<Nanos>,
    ) -> Result<Option<Self>> {
        let search = |window: &dyn Fn(Nanos) -> Range<Nanos>| {
            let mut reach: Nanos = 1_000_000;
            loop {
                let part = window(reach);
                match Self::recorded_span_within(selection, task, part.clone())? {
                    None if part != time => reach = reach.saturating_mul(32),
                    found => return anyhow::Ok(found),
                }
                if reach == Nanos::MAX {
                    return Self::recorded_span_within(selection, task, time.clone());
                }
            }
        };
        let first = search(&|reach| time.start..time.start.saturating_add(reach).min(time.end))?;
        let Some(Range { start, .. }) = first.map(|first| first.time) else { return Ok(None) };
        let last = search(&|reach| time.end.saturating_sub(reach).max(time.start)..time.end)?;
        Ok(last.map(|last| Self { time: start..last.time.end, ..last }))
    }

    fn recorded_span_within(
        selection: &Selection,
        task: usize,
        time: Range<Nanos>,
    ) -> Result<Option<Self>> {
        let Selection { trace, tasks, .. } = selection;
        let runs = trace
            .rows::<Run>(Some(time.clone()))
            .map(|run| run.map(|it| (it.ts, it.dur, it.task_id)));
        let waits = trace
            .rows::<Wait>(Some(time.clone()))
            .map(|wait| wait.map(|it| (it.ts, it.dur, it.task_id)));
        let mut span = None::<Self>;
        for row in runs.chain(waits) {
            let (ts, dur, id) = row?;
            let (start, end) = (ts.max(time.start), ts.saturating_add(dur).min(time.end));
            let position = tasks.position(id)?;
            if start < end && tasks.all()[position].thread_id == tasks.all()[task].thread_id {
                let span = span.get_or_insert(Self::of_task(position, start..end));
                span.time.start = span.time.start.min(start);
                if end > span.time.end {
                    (span.time.end, span.task) = (end, position);
                }
            }
        }
        Ok(span)
    }
}
