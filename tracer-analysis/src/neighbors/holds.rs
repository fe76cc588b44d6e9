//! Who had a CPU when: the scope's runs, and the stretches of other tasks that its waits tell of.

use std::iter;
use std::ops::Range;

use anyhow::Result;

use crate::{Selection, Task};
use tracer_format::schema::{Nanos, Run, Wait};
use tracer_format::sort::sorted;

/// Its start, end, CPU and the position of its task.
pub type Hold = (Nanos, Nanos, i32, u32);

/// The stretch that ended with a task outside the scope handing its CPU over at `end`. A row that stands
/// for many tasks is no culprit.
pub fn before_handover(prev: &Task, dur: Option<Nanos>, end: Nanos) -> Option<Range<Nanos>> {
    dur.filter(|&dur| dur > 0 && prev.pid.is_some()).map(|dur| end.saturating_sub(dur)..end)
}

/// Those that touch `time`, in the order in which they began.
pub fn holds(
    selection: &Selection,
    time: Option<Range<Nanos>>,
) -> Result<impl Iterator<Item = Result<Hold>>> {
    let Selection { trace, tasks, .. } = selection;
    let of_waits = time.clone().filter(|_| !selection.has_all_in_scope());
    let mut runs = sorted(move || {
        let rows = time.clone().map(|time| trace.rows::<Run>(Some(time)));
        rows.into_iter().flatten().map(|run| {
            let Run { ts, dur, cpu, task_id, .. } = run?;
            Ok((ts, ts.saturating_add(dur), cpu, tasks.position(task_id)? as u32))
        })
    })?;
    let outsider = move |wait: Result<Wait>| -> Result<Option<Hold>> {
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
        rows.into_iter().flatten().filter_map(move |wait| outsider(wait).transpose())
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
