//! Lists who had each CPU when. That is the runs of the tasks in the scope, and the last run of any
//! task outside the scope that handed its CPU to a waiting task.

use std::iter;
use std::ops::Range;

use anyhow::Result;

use crate::{Selection, Task};
use tracer_format::schema::{Nanos, Run, Wait};
use tracer_format::sort::sorted;

/// The start, the end and the CPU of a run, and the position of its task.
pub type Occupancy = (Nanos, Nanos, i32, u32);

/// Returns the run that ended when a task outside the scope handed its CPU over at `end`. A task
/// without a pid stands for many tasks, and so is not blamed.
pub fn before_handover(prev: &Task, dur: Option<Nanos>, end: Nanos) -> Option<Range<Nanos>> {
    dur.filter(|&dur| dur > 0 && prev.pid.is_some()).map(|dur| end.saturating_sub(dur)..end)
}

/// Returns the runs that touch `time`, in the order in which they began.
pub fn occupancy(
    selection: &Selection,
    time: Option<Range<Nanos>>,
) -> Result<impl Iterator<Item = Result<Occupancy>>> {
    let Selection { trace, tasks, .. } = selection;
    let of_waits = time.clone().filter(|_| !selection.has_all_in_scope());
    let mut runs = sorted(move || {
        let rows = time.clone().map(|time| trace.rows::<Run>(Some(time)));
        rows.into_iter().flatten().map(|run| {
            let Run { ts, dur, cpu, task_id, .. } = run?;
            Ok((ts, ts.saturating_add(dur), cpu, tasks.position(task_id)? as u32))
        })
    })?;
    let out_of_scope_run = move |wait: Result<Wait>| -> Result<Option<Occupancy>> {
        let Wait { ts, dur, cpu: Some(cpu), prev_task_id: Some(prev), prev_dur, .. } = wait? else {
            return Ok(None);
        };
        let Some(prev) = prev_dur.map(|_| tasks.position(prev)).transpose()? else {
            return Ok(None);
        };
        let time = before_handover(&tasks.all()[prev], prev_dur, ts.saturating_add(dur));
        Ok(time.map(|time| (time.start, time.end, cpu, prev as u32)))
    };
    let mut others = sorted(move || {
        let rows = of_waits.clone().map(|time| trace.rows::<Wait>(Some(time)));
        rows.into_iter().flatten().filter_map(move |wait| out_of_scope_run(wait).transpose())
    })?;
    let mut next = move || {
        let run = runs.peek()?;
        match others.next_if(|other| run.is_none_or(|run| *other < run))? {
            None => runs.next(),
            other => Ok(other),
        }
    };
    Ok(iter::from_fn(move || next().transpose()))
}
