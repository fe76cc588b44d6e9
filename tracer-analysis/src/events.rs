//! Reads the kills for lack of memory and the retransmits among the events.

use std::ops::Range;

use anyhow::Result;
use serde::Serialize;

use crate::{Selection, Task};
use tracer_format::schema::{Event, Name, Nanos, OomKillFields, RetransmitFields};

#[derive(Clone, Serialize)]
pub struct OomKill<'a> {
    pub ts: Nanos,
    pub pid: Option<i32>,
    pub comm: &'a Name,
    #[serde(flatten)]
    pub fields: OomKillFields,
    #[serde(skip)]
    pub task: &'a Task,
}

pub struct Retransmit<'a> {
    pub ts: Nanos,
    pub task: Option<&'a Task>,
    pub fields: RetransmitFields,
}

/// Returns the kills in a time range, of any task and in order.
pub fn oom_kills<'a>(selection: &'a Selection, time: &Range<Nanos>) -> Result<Vec<OomKill<'a>>> {
    let mut kills = Vec::new();
    each_named(selection, time, Event::OOM_KILL, |event, task| {
        kills.extend(task.map(|task| OomKill {
            ts: event.ts,
            pid: task.pid,
            comm: &task.comm,
            fields: event.read_fields().unwrap_or_default(),
            task,
        }));
    })?;
    kills.sort_by_key(|kill| kill.ts);
    Ok(kills)
}

/// Passes the retransmits in a time range to `visit`, except those whose fields are redacted.
pub fn each_retransmit<'a>(
    selection: &'a Selection,
    time: &Range<Nanos>,
    mut visit: impl FnMut(Retransmit<'a>),
) -> Result<()> {
    each_named(selection, time, Event::TCP_RETRANSMIT, |event, task| {
        if let Some(fields) = event.read_fields() {
            visit(Retransmit { ts: event.ts, task, fields });
        }
    })
}

fn each_named<'a>(
    selection: &'a Selection,
    time: &Range<Nanos>,
    name: &str,
    mut visit: impl FnMut(&Event, Option<&'a Task>),
) -> Result<()> {
    let Selection { trace, tasks, .. } = selection;
    for event in trace.rows::<Event>(Some(time.start.saturating_sub(1)..time.end)) {
        let event = event?;
        if &*event.name == name && time.contains(&event.ts) {
            let task = event.task_id.map(|id| tasks.position(id)).transpose()?;
            visit(&event, task.map(|position| &tasks.all()[position]));
        }
    }
    Ok(())
}

/// An event that belongs to no task passes only if there is no filter.
pub(crate) fn is_chosen(selection: &Selection, task: Option<&Task>) -> bool {
    task.map_or(selection.filter.is_empty(), |task| task.chosen)
}
