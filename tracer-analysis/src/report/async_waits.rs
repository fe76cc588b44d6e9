//! `--by async`: where goroutines and other async tasks parked, and how long they then queued.

use std::cmp::Reverse;

use anyhow::Result;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

use super::identity::Placement;
use super::view::View;
use crate::parking::{Parts, Points, task_name};
use crate::stack_index::StackIndex;
use crate::{Selection, add};
use tracer_format::schema::{AsyncState, AsyncWait, Name, Nanos, ParkReason};

/// The waits of one service's tasks of one name, for one reason and in one place.
#[derive(Clone, Default, Serialize)]
pub struct AsyncWaitRow {
    pub comm: Name,
    pub runtime: &'static str,
    pub name: Option<Name>,
    /// Why the tasks parked, or else `yielded` or `new`.
    pub reason: Option<&'static str>,
    pub detail: Option<Name>,
    #[serde(rename = "where")]
    pub place: Option<Name>,
    /// Whether the tasks only wait for work there.
    pub idle: bool,
    pub waits: u64,
    /// The time in the queue, and the time parked on a lock, a full channel or a collection.
    pub delay_dur: Nanos,
    pub parked_dur: Nanos,
    pub runq_dur: Nanos,
    pub max_dur: Nanos,
    pub max_runq_dur: Nanos,
    #[serde(flatten)]
    pub placement: Placement,
    /// The name, or a placeholder for it.
    #[serde(skip)]
    pub label: Name,
}

impl AsyncWaitRow {
    /// Returns the time for which work was waiting.
    pub fn busy_dur(&self) -> Nanos {
        self.runq_dur.saturating_add(if self.idle { 0 } else { self.parked_dur })
    }

    fn merge(&mut self, other: &Self) {
        self.waits += other.waits;
        add(&mut self.delay_dur, other.delay_dur);
        add(&mut self.parked_dur, other.parked_dur);
        add(&mut self.runq_dur, other.runq_dur);
        self.max_dur = self.max_dur.max(other.max_dur);
        self.max_runq_dur = self.max_runq_dur.max(other.max_runq_dur);
    }
}

/// The waits that held up work come first, and idle ones last.
pub fn by_async(selection: &Selection, limit: Option<usize>) -> Result<View<'_, AsyncWaitRow>> {
    let Selection { trace, tasks, window, .. } = selection;
    if selection.rows::<AsyncWait>().next().is_none() {
        return Ok(View::new(Vec::new(), limit, AsyncWaitRow::clone));
    }
    let StackIndex { places, sites } = StackIndex::read(trace)?;
    let mut points = Points::new(selection, &sites)?;
    let mut by_point = IndexMap::<usize, AsyncWaitRow, FxBuildHasher>::default();
    points.read(&window.bounds, |index, point, wait| {
        let Parts { woken, end } = Parts::of(wait);
        if tasks.chosen(wait.task_id)?.is_none() || !window.overlaps(wait.ts, end) {
            return Ok(());
        }
        let row = by_point.entry(index).or_insert_with(|| {
            let service = &tasks.all()[point.service];
            let is_ready = matches!(wait.state, AsyncState::Yielded | AsyncState::New);
            AsyncWaitRow {
                comm: service.comm.clone(),
                runtime: wait.runtime.as_str(),
                name: wait.name.clone(),
                reason: wait
                    .reason
                    .map(ParkReason::as_str)
                    .or(is_ready.then(|| wait.state.as_str())),
                detail: wait.detail.clone(),
                place: wait.stack_id.and_then(|id| places.name(places.of_task(Some(id)))),
                placement: Placement::of(service),
                label: task_name(wait.name.as_ref(), wait.runtime),
                ..AsyncWaitRow::default()
            }
        });
        let (parked, queued) = (window.clip(wait.ts, woken), window.clip(woken, end));
        row.waits += 1;
        add(&mut row.parked_dur, parked);
        add(&mut row.runq_dur, queued);
        row.max_dur = row.max_dur.max(parked.saturating_add(queued));
        row.max_runq_dur = row.max_runq_dur.max(queued);
        Ok(())
    })?;

    let idle = points.idle()?;
    let (mut rows, mut positions) = (Vec::<AsyncWaitRow>::new(), FxHashMap::default());
    for (index, mut row) in by_point {
        let point = points.point(index);
        row.idle = idle[index];
        row.delay_dur = if point.is_forced() { row.busy_dur() } else { row.runq_dur };
        let key =
            (point.service, &point.name, row.reason, &point.detail, row.place.clone(), row.idle);
        match *positions.entry(key).or_insert(rows.len()) {
            new if new == rows.len() => rows.push(row),
            known => rows[known].merge(&row),
        }
    }
    rows.sort_by_key(|row| Reverse((row.busy_dur().saturating_add(row.delay_dur), row.parked_dur)));
    Ok(View::new(rows, limit, AsyncWaitRow::clone))
}
