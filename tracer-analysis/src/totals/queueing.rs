//! Percentiles of run-queue latency: how long single waits for a CPU were.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::distribution::{Distributions, Percentiles};
use super::usage::UsageByTask;
use crate::{Grouping, Selection};
use tracer_format::schema::Wait;

pub struct Queueing<'a> {
    /// The percentiles of `runq_dur`, which the window does not clip, by the position of each
    /// group's leader.
    pub runq: FxHashMap<usize, Percentiles>,
    /// The usage is a by-product, which saves the caller another pass over the waits.
    pub usage: UsageByTask<'a>,
}

pub fn queueing(selection: &Selection, grouping: Grouping) -> Result<Queueing<'_>> {
    let Selection { window, tasks, .. } = selection;
    let leaders = tasks.leaders(grouping);
    let mut usage = UsageByTask::from_runs(selection)?;
    let mut runq = Distributions::new();
    for wait in selection.rows::<Wait>() {
        let wait = wait?;
        let end = wait.ts.saturating_add(wait.dur);
        if !window.overlaps(wait.ts, end) {
            continue;
        }
        let position = tasks.position(wait.task_id)?;
        let off_cpu = selection.off_cpu(&wait, position);
        usage.add_wait(position, &off_cpu);
        // A thread that was still asleep has a `runq_dur` of 0, but never queued.
        let queued = off_cpu.runnable() > 0 || (wait.cpu.is_some() && window.contains(end));
        if let Some(dur) = wait.runq_dur
            && queued
            && tasks.all()[position].chosen
        {
            runq.add(leaders[position], dur);
        }
    }
    Ok(Queueing { runq: runq.finish().collect(), usage })
}
