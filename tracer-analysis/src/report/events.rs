//! `--by event`: how often each event happened to each program, and the events that are findings.

use std::cmp::Reverse;

use anyhow::Result;
use indexmap::IndexMap;
use serde::Serialize;

use super::identity::Placement;
use super::view::View;
use crate::events::{OomKill, Retransmit, each_retransmit, is_chosen, oom_kills};
use crate::{Selection, Task};
use tracer_format::schema::{Event, Name, Nanos, RetransmitCause};

/// The events of one name, for the threads of one name in one container.
#[derive(Clone, Default, Serialize)]
pub struct EventRow {
    pub name: Name,
    pub comm: Option<Name>,
    pub events: u64,
    /// These two times count from the start of the trace.
    pub first: Nanos,
    pub last: Nanos,
    /// The fields of the last event, as JSON text.
    pub fields: Option<String>,
    #[serde(flatten)]
    pub placement: Placement,
}

/// Kills come first, and then the most frequent events.
pub fn by_event(selection: &Selection, limit: Option<usize>) -> Result<View<'_, EventRow>> {
    let Selection { window, tasks, .. } = selection;
    let mut rows = IndexMap::new();
    for event in selection.rows::<Event>() {
        let Event { ts, task_id, name, fields, .. } = event?;
        let task = task_id.map(|id| tasks.position(id)).transpose()?.map(|at| &tasks.all()[at]);
        if !window.contains(ts) || !is_chosen(selection, task) {
            continue;
        }
        let ts = ts.saturating_sub(window.trace.start);
        let row = rows.entry((name.clone(), task.map(service))).or_insert_with(|| EventRow {
            name,
            comm: task.map(|task| task.comm.clone()),
            first: ts,
            last: ts,
            placement: task.map(Placement::of).unwrap_or_default(),
            ..EventRow::default()
        });
        (row.events, row.first) = (row.events + 1, row.first.min(ts));
        if ts >= row.last {
            (row.last, row.fields) = (ts, fields);
        }
    }
    let mut rows = Vec::from_iter(rows.into_values());
    rows.sort_by_key(|row| (&*row.name != Event::OOM_KILL, Reverse(row.events)));
    Ok(View::new(rows, limit, EventRow::clone))
}

fn service(task: &Task) -> (&Name, Option<&Name>) {
    (&task.comm, task.container_label())
}

/// Returns the first kill of each program with the count of its kills, the earliest first.
pub fn killed_programs(selection: &Selection) -> Result<Vec<(OomKill<'_>, u64)>> {
    let mut programs = IndexMap::new();
    for kill in oom_kills(selection, &selection.window.bounds)? {
        if kill.task.chosen {
            programs.entry(service(kill.task)).or_insert((kill, 0)).1 += 1;
        }
    }
    Ok(programs.into_values().collect())
}

/// The retransmits for which one program's connections had to wait for a timer.
pub struct Timeouts<'a> {
    pub task: Option<&'a Task>,
    /// The other end of the first.
    pub remote: String,
    pub first: Nanos,
    pub count: u64,
    /// The time that they took at least.
    pub dur: Nanos,
}

/// Returns the longest first. A fast retransmit or a probe can cost as little as a round trip, and is
/// how TCP finds a link's speed, so neither counts.
pub fn retransmit_timeouts(selection: &Selection) -> Result<Vec<Timeouts<'_>>> {
    /// The kernel's `TCP_RTO_MIN`. Retransmits that are closer together belong to one timeout.
    const MIN_TIMEOUT: Nanos = 200_000_000;
    /// With so many connections, those that have been quiet for a timeout are forgotten.
    const MAX_CONNECTIONS: usize = 1 << 16;
    let (mut programs, mut latest) = (IndexMap::new(), IndexMap::<_, Nanos>::new());
    each_retransmit(selection, &selection.window.bounds, |Retransmit { ts, task, fields }| {
        if fields.cause != Some(RetransmitCause::Timeout) || !is_chosen(selection, task) {
            return;
        }
        let is_recent = |earlier: Nanos| ts.saturating_sub(earlier) < MIN_TIMEOUT;
        if latest.len() >= MAX_CONNECTIONS {
            latest.retain(|_, earlier| is_recent(*earlier));
        }
        if latest.insert([fields.local, fields.remote.clone()], ts).is_some_and(is_recent) {
            return;
        }
        let first = Timeouts { task, remote: fields.remote, first: ts, count: 0, dur: 0 };
        let timeouts = programs.entry(task.map(service)).or_insert(first);
        timeouts.count += 1;
        timeouts.dur = timeouts.dur.saturating_add(MIN_TIMEOUT);
    })?;
    let mut all = Vec::from_iter(programs.into_values());
    all.sort_by_key(|timeouts| Reverse(timeouts.dur));
    Ok(all)
}
