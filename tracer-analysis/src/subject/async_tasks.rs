//! Chooses an async task, and an interval of its lifetime.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, bail};

use super::interval::Subject;
use crate::Selection;
use tracer_format::schema::{AsyncId, AsyncRun, AsyncRuntime, AsyncWait, Nanos};

const MAX_LISTED: usize = 5;

impl Subject {
    /// Returns as much of `time` as the task was recorded for. `wanted` may be only the runtime's own
    /// number for it, if just one of the chosen processes has that.
    pub fn async_task(selection: &Selection, wanted: AsyncId, time: Range<Nanos>) -> Result<Self> {
        let is_wanted = |id: AsyncId, _, task: usize| match wanted.image() {
            0 => id.number() == wanted.0 && selection.tasks.all()[task].chosen,
            _ => id == wanted,
        };
        let mut found = Self::async_spans(selection, time, is_wanted)?;
        let choice = |it: &Self| {
            let (id, task) = (it.async_id.map_or(0, |id| id.0), &selection.tasks.all()[it.task]);
            format!("{id} (pid {})", task.pid.unwrap_or(0))
        };
        match found.len() {
            0 => bail!("no goroutine or async task {} has runs or waits then", wanted.0),
            1 => Ok(found.remove(0)),
            several => bail!(
                "{several} processes have a task {}; add --pid, or give one of the whole ids: {}",
                wanted.0,
                Vec::from_iter(found.iter().take(MAX_LISTED).map(choice)).join(", ")
            ),
        }
    }

    /// Makes the launched command's subject its main goroutine, if that was recorded to the end. Go's
    /// main thread runs any goroutine, or none.
    pub fn in_main_goroutine(self, selection: &Selection) -> Result<Self> {
        let process = |task: usize| selection.tasks.all()[task].process_id;
        let is_main = |id: AsyncId, runtime, task| {
            runtime == AsyncRuntime::Go && id.number() == 1 && process(task) == process(self.task)
        };
        let found = Self::async_spans(selection, self.time.clone(), is_main)?;
        let main = found.into_iter().find(|it| it.dur() >= self.dur() / 10 * 9);
        Ok(Self { is_process: main.is_some(), async_id: main.and_then(|it| it.async_id), ..self })
    }

    /// Returns for each wanted task the part of `time` from its first run or wait to its last.
    fn async_spans(
        Selection { trace, tasks, .. }: &Selection,
        time: Range<Nanos>,
        is_wanted: impl Fn(AsyncId, AsyncRuntime, usize) -> bool,
    ) -> Result<Vec<Self>> {
        let runs = trace.rows::<AsyncRun>(Some(time.clone()));
        let runs =
            runs.map(|run| run.map(|it| (it.ts, it.dur, it.async_id, it.runtime, it.task_id)));
        let waits = trace.rows::<AsyncWait>(Some(time.clone()));
        let waits =
            waits.map(|it| it.map(|it| (it.ts, it.dur, it.async_id, it.runtime, it.task_id)));
        let mut found = BTreeMap::new();
        for row in runs.chain(waits) {
            let (ts, dur, id, runtime, task) = row?;
            let (start, end) = (ts.max(time.start), ts.saturating_add(dur).min(time.end));
            let task = tasks.position(task)?;
            if start < end && is_wanted(id, runtime, task) {
                let new = || Self { async_id: Some(id), ..Self::of_task(task, start..end) };
                let Self { time, .. } = found.entry(id).or_insert_with(new);
                *time = time.start.min(start)..time.end.max(end);
            }
        }
        Ok(found.into_values().collect())
    }
}
