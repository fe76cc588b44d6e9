//! The rows of several parts, as those of one trace. `joined.sql` does the same for DuckDB.

use std::any::Any;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Files;
use crate::schema::{
    self, Class, Clip, Frame, Gap, GapReason, IdSet, Mapping, Nanos, Stack, Table, Task, Wait,
    WholeWait,
};

pub type Boxed<'a, T> = Box<dyn Iterator<Item = Result<T>> + 'a>;
type Window = Option<Range<Nanos>>;

pub fn rows<T: Table>(parts: &[Files], window: Window) -> Boxed<'_, T> {
    let all = || {
        let window = window.clone();
        parts.iter().flat_map(move |part| part.rows::<T>(window.clone()))
    };
    match T::INFO.name {
        name if name == Task::INFO.name => once_each(all(), |task: &Task| task.task_id.0),
        name if name == Stack::INFO.name => once_each(all(), |stack: &Stack| stack.stack_id.0),
        name if name == Frame::INFO.name => once_each(all(), |frame: &Frame| frame.frame_id.0),
        name if name == Mapping::INFO.name => cast(mappings(parts)),
        name if name == Wait::INFO.name => cast(waits(parts, window)),
        name if name == Gap::INFO.name => {
            Box::new(all().chain(cast(holes(parts).into_iter().map(Ok))))
        }
        name if name == schema::Trace::INFO.name => Box::new(all().take(1)),
        name if name == WholeWait::INFO.name => Box::new(std::iter::empty()),
        _ => Box::new(all()),
    }
}

/// `U` is `T`.
fn cast<'a, T: Table, U: Table>(rows: impl Iterator<Item = Result<U>> + 'a) -> Boxed<'a, T> {
    Box::new(rows.filter_map(|row| {
        row.map(|row| (&mut Some(row) as &mut dyn Any).downcast_mut::<Option<T>>()?.take())
            .transpose()
    }))
}

/// Each part repeats the tasks, stacks and frames that it names. `U` is `T`.
fn once_each<'a, T: Table, U: Table>(
    rows: impl Iterator<Item = Result<T>> + 'a,
    id: fn(&U) -> i64,
) -> Boxed<'a, T> {
    let mut seen = IdSet::default();
    Box::new(rows.filter(move |row| {
        let row = row.as_ref().ok().and_then(|row| (row as &dyn Any).downcast_ref());
        row.is_none_or(|row| seen.insert(id(row)))
    }))
}

/// Each part also repeats those that were made before it.
fn mappings(parts: &[Files]) -> impl Iterator<Item = Result<Mapping>> {
    parts.iter().enumerate().flat_map(|(index, part)| {
        let is_new = move |row: &Mapping| index == 0 || row.ts >= part.header.ts;
        part.rows(None).filter(move |row| row.as_ref().map_or(true, is_new))
    })
}

/// A wait that crosses an edge comes once, from the last part that knows of it.
fn waits(parts: &[Files], window: Window) -> impl Iterator<Item = Result<Wait>> {
    let time = parts.first().map_or(0, |first| first.header.ts)..Nanos::MAX;
    parts.iter().enumerate().flat_map(move |(index, part)| -> Boxed<Wait> {
        let read = |part: Option<&Files>| -> Result<Vec<Wait>> {
            let rows = part.into_iter().flat_map(|part| part.rows::<WholeWait>(window.clone()));
            rows.map(|row| Ok(row?.0)).collect()
        };
        let (mut whole, next) = match (read(Some(part)), read(parts.get(index + 1))) {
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
        let is_piece = move |wait: &Wait| wait.cut && pieces.contains(&(wait.task_id, wait.ts));
        let inner =
            part.rows(window.clone()).filter(move |wait| !wait.as_ref().is_ok_and(&is_piece));
        // These come last: readers sort in little memory as long as no row is early.
        let time = time.clone();
        Box::new(inner.chain(whole.into_iter().filter_map(move |wait| wait.clip(&time)).map(Ok)))
    })
}

/// The times between two recorders, and the classes that only some parts have.
fn holes(parts: &[Files]) -> Vec<Gap> {
    let gap = |ts: Nanos, end: Nanos, class, reason| Gap {
        ts,
        dur: end.saturating_sub(ts),
        cpu: None,
        class,
        reason,
        lost: None,
    };
    let mut gaps = Vec::new();
    let has = |part: &Files, class: Class| {
        let classes = part.manifest.settings["classes"].as_array();
        classes.is_some_and(|classes| classes.iter().any(|name| name == class.as_str()))
    };
    use Class::{Calls, Counters, Lifecycle, Samples, Sched, WaitStacks};
    for class in [Sched, Samples, WaitStacks, Counters, Calls, Lifecycle] {
        if class == Lifecycle || parts.iter().any(|part| has(part, class)) {
            for [before, after] in parts.array_windows() {
                let (ts, end) = (before.manifest.complete_until, after.header.ts);
                gaps.extend((ts < end).then(|| gap(ts, end, class, GapReason::NotRecorded)));
            }
            let lacking = parts.iter().filter(|part| class != Lifecycle && !has(part, class));
            gaps.extend(lacking.map(|it| {
                gap(it.header.ts, it.manifest.complete_until, class, GapReason::Disabled)
            }));
        }
    }
    gaps
}
