//! The waits and calls that were open at the last flush of an unfinished trace, as cut rows.
//! `open.sql` does the same for DuckDB.

use std::any::Any;
use std::cell::RefCell;
use std::hash::Hash;
use std::iter;
use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use indexmap::IndexMap;

use super::Files;
use super::joined::{Boxed, cast};
use super::rows::RowReader;
use crate::schema::{Call, Nanos, OpenCall, OpenWait, Table, Wait, WholeWait};

/// The stored rows and then the open ones, or `None` if the table has no open ones.
pub fn rows<T: Table>(files: &Files, window: Option<Range<Nanos>>) -> Option<Boxed<'_, T>> {
    let (name, start) = (T::INFO.name, files.header.ts);
    let is_of_waits = name == Wait::INFO.name || name == WholeWait::INFO.name;
    let notes = match name {
        _ if is_of_waits => OpenWait::INFO,
        _ if name == Call::INFO.name => OpenCall::INFO,
        _ => return None,
    };
    if let Err(error) = files.tables.get(notes.name)?.verify(None) {
        return Some(Box::new(iter::once(Err(error))));
    }
    // With the news of its end lost, only a wait's own row shows that it is not open.
    let window = window.filter(|_| !files.lacks_rows_of(notes));
    let stored = RowReader::<T>::new(files.tables.get(name), window);
    Some(if name == Wait::INFO.name {
        let pieces = |wait: Wait| wait.clip(&(start..Nanos::MAX));
        let open = waits(files).map(|waits| waits.filter_map(pieces).collect());
        after(stored, open, |wait: &Wait| (wait.task_id, wait.ts))
    } else if is_of_waits {
        let open = waits(files).map(|all| all.filter(|it| it.ts < start).map(WholeWait).collect());
        after(stored, open, |wait: &WholeWait| (wait.0.task_id, wait.0.ts))
    } else {
        let until = files.manifest.complete_until;
        let prolong = |OpenCall(call)| {
            let seen_dur = call.dur.map(|dur| dur.max(until.saturating_sub(call.ts)));
            Call { dur: None, seen_dur: seen_dur.or(call.seen_dur), ..call }
        };
        let open = noted_once(files, |call: &OpenCall| call.0.call_id);
        let open = open.map(|calls| calls.map(prolong).collect());
        after(stored, open, |call: &Call| (call.task_id, call.ts, call.function.clone()))
    })
}

/// A row is noted when it is first open at a flush, and again when it no longer is.
fn noted_once<T: Table, K: Hash + Eq>(
    files: &Files,
    key: fn(&T) -> K,
) -> Result<impl Iterator<Item = T> + use<T, K>> {
    let mut open = IndexMap::new();
    for row in RowReader::<T>::new(files.tables.get(T::INFO.name), None) {
        let row = row?;
        if open.swap_remove(&key(&row)).is_none() {
            open.insert(key(&row), row);
        }
    }
    Ok(open.into_values())
}

fn waits(files: &Files) -> Result<impl Iterator<Item = Wait>> {
    let until = files.manifest.complete_until;
    let prolong = move |OpenWait(wait)| {
        let more = until.saturating_sub(wait.ts.saturating_add(wait.dur)).max(0);
        // One that was runnable stayed so. Whether another was woken is told only as it resumes.
        let runq_dur = wait.runq_dur.filter(|&dur| dur > 0).map(|dur| dur.saturating_add(more));
        Wait { dur: wait.dur.saturating_add(more), runq_dur, ..wait }
    };
    Ok(noted_once(files, |wait: &OpenWait| (wait.0.task_id, wait.0.ts))?.map(prolong))
}

/// `stored`, then those of `open` that it lacks: rows may be published after the last flush. `U` is `T`.
fn after<'a, T: Table, U: Table, K: Hash + Eq + 'a>(
    stored: RowReader<'a, T>,
    open: Result<Vec<U>>,
    key: fn(&U) -> K,
) -> Boxed<'a, T> {
    let open = match open {
        Ok(open) => IndexMap::<_, _>::from_iter(open.into_iter().map(|row| (key(&row), row))),
        Err(error) => return Box::new(iter::once(Err(error))),
    };
    let open = Rc::new(RefCell::new(open));
    let left = iter::once(open.clone()).flat_map(|open| open.take().into_values().map(Ok));
    let stored = stored.inspect(move |row| {
        if let Some(row) = row.as_ref().ok().and_then(|row| (row as &dyn Any).downcast_ref()) {
            open.borrow_mut().swap_remove(&key(row));
        }
    });
    Box::new(stored.chain(cast(left)))
}
