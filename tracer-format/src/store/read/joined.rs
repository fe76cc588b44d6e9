//! Reads the rows of several parts as those of one trace. `joined.sql` does the same for DuckDB.
//!
//! A wait that crosses the edge of a part is stored twice there: as a clipped *piece* in `waits`,
//! and unclipped in `whole_waits`. The joined trace has the whole wait, once, and none of its
//! pieces.

use std::any::Any;
use std::ops::Range;

use anyhow::Result;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::any_rows::{Boxed, cast};
use super::stored::StoredTrace;
use crate::schema::{
    Class, Frame, Gap, GapReason, IdSet, Mapping, Nanos, Stack, Table, Task, Wait, WholeWait,
};

type Window = Option<Range<Nanos>>;

pub(crate) fn rows<T: Table>(parts: &[StoredTrace], window: Window) -> Boxed<'_, T> {
    let all = || {
        let window = window.clone();
        parts.iter().flat_map(move |part| part.rows::<T>(window.clone()))
    };
    match T::INFO.name {
        name if name == Task::INFO.name => deduplicated(all(), |task: &Task| task.task_id.0),
        name if name == Stack::INFO.name => deduplicated(all(), |stack: &Stack| stack.stack_id.0),
        name if name == Frame::INFO.name => deduplicated(all(), |frame: &Frame| frame.frame_id.0),
        name if name == Mapping::INFO.name => cast(mappings(parts)),
        name if name == Wait::INFO.name => cast(waits(parts, window)),
        name if name == Gap::INFO.name => {
            Box::new(all().chain(cast(gaps_between_parts(parts).into_iter().map(Ok))))
        }
        name if name == WholeWait::INFO.name => Box::new(std::iter::empty()),
        _ => Box::new(all()),
    }
}

/// Drops the rows whose id was seen before, since each part repeats the tasks, stacks and frames
/// that it uses. `U` must be the same type as `T`.
fn deduplicated<'a, T: Table, U: Table>(
    rows: impl Iterator<Item = Result<T>> + 'a,
    id: fn(&U) -> i64,
) -> Boxed<'a, T> {
    let mut seen = IdSet::default();
    Box::new(rows.filter(move |row| {
        let row = row.as_ref().ok().and_then(|row| (row as &dyn Any).downcast_ref());
        row.is_none_or(|row| seen.insert(id(row)))
    }))
}

/// Returns each mapping once. Each part repeats the mappings that were created before it began.
fn mappings(parts: &[StoredTrace]) -> impl Iterator<Item = Result<Mapping>> {
    let mut seen = FxHashSet::default();
    let mut is_new = move |row: &Mapping| {
        let Mapping { ts, process_id, start, size, file_offset, path, build_id } = row.clone();
        seen.insert((ts, process_id, start, size, file_offset, path, build_id))
    };
    let rows = parts.iter().flat_map(|part| part.rows(None));
    rows.filter(move |row| row.as_ref().map_or(true, &mut is_new))
}

/// Returns, for each part, the earliest time to which its whole waits may reach back. It is `None`
/// for a part that has lost some of its whole waits. Such a part contributes its pieces instead,
/// and no later wait reaches back into it.
pub(crate) fn reaches(parts: &[StoredTrace]) -> Result<Vec<Option<Nanos>>> {
    let mut since = parts.first().map_or(0, |first| first.header.ts);
    let reach = |part: &StoredTrace| {
        part.tables.get(WholeWait::INFO.name).map_or(Ok(()), |listing| listing.verify(None))?;
        let is_whole = !part.lacks_rows_of(WholeWait::INFO);
        if !is_whole {
            since = part.manifest.complete_until;
        }
        Ok(is_whole.then_some(since))
    };
    parts.iter().map(reach).collect()
}

/// Returns the waits of all the parts. A wait that crosses an edge appears once, from the last part
/// that has it.
fn waits(parts: &[StoredTrace], window: Window) -> Boxed<'_, Wait> {
    let reaches = match reaches(parts) {
        Ok(reaches) => reaches,
        Err(error) => return Box::new([Err(error)].into_iter()),
    };
    Box::new(parts.iter().enumerate().flat_map(move |(index, part)| -> Boxed<Wait> {
        let Some(since) = reaches[index] else { return Box::new(part.rows(window.clone())) };
        let read = |index: usize| -> Result<Vec<Wait>> {
            let part = parts.get(index).filter(|_| reaches[index].is_some());
            let rows = part.into_iter().flat_map(|part| part.rows::<WholeWait>(window.clone()));
            rows.map(|row| Ok(row?.0)).collect()
        };
        let (mut whole, next) = match (read(index), read(index + 1)) {
            (Ok(whole), Ok(next)) => (whole, next),
            (Err(error), _) | (_, Err(error)) => return Box::new([Err(error)].into_iter()),
        };
        let pieces =
            FxHashSet::from_iter(whole.iter().map(|it| (it.task_id, it.ts.max(part.header.ts))));
        let mut taken_over = FxHashMap::default();
        for wait in &next {
            let since = taken_over.entry(wait.task_id).or_insert(wait.ts);
            *since = wait.ts.min(*since);
        }
        whole.retain(|it| {
            taken_over.get(&it.task_id).is_none_or(|&ts| ts >= it.ts.saturating_add(it.dur))
        });
        // Each whole wait replaces its last piece, so that a thread's waits stay in order.
        let key = move |wait: &Wait| (wait.task_id, wait.ts.max(part.header.ts));
        let mut whole =
            IndexMap::<_, _, FxBuildHasher>::from_iter(whole.into_iter().map(|it| (key(&it), it)));
        let mut inner = part.rows::<Wait>(window.clone());
        let time = since..Nanos::MAX;
        Box::new(std::iter::from_fn(move || {
            loop {
                let found = match inner.next() {
                    Some(Ok(wait)) if wait.cut && pieces.contains(&key(&wait)) => {
                        whole.swap_remove(&key(&wait))
                    }
                    Some(row) => return Some(row),
                    None => Some(whole.pop()?.1),
                };
                if let Some(wait) = found.and_then(|wait| wait.clip(&time)) {
                    return Some(Ok(wait));
                }
            }
        }))
    }))
}

/// Returns gaps for the times between two recorders, and for the classes that only some parts have.
fn gaps_between_parts(parts: &[StoredTrace]) -> Vec<Gap> {
    let gap = |ts: Nanos, end: Nanos, class, reason| Gap {
        ts,
        dur: end.saturating_sub(ts),
        cpu: None,
        class,
        reason,
        lost: None,
    };
    let mut gaps = Vec::new();
    use Class::{Async, Calls, Counters, Lifecycle, Requests, Samples, Sched, WaitStacks};
    for class in [Sched, Samples, WaitStacks, Counters, Calls, Requests, Async, Lifecycle] {
        if class == Lifecycle || parts.iter().any(|part| part.records(class) == Some(true)) {
            for [before, after] in parts.array_windows() {
                let ts = before.manifest.complete_until;
                let end = after.header.ts;
                gaps.extend((ts < end).then(|| gap(ts, end, class, GapReason::NotRecorded)));
            }
            let lacking = parts.iter().filter(|part| part.records(class) == Some(false));
            gaps.extend(lacking.map(|it| {
                gap(it.header.ts, it.manifest.complete_until, class, GapReason::Disabled)
            }));
        }
    }
    gaps
}
