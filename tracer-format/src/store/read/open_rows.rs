//! Adds to an unfinished trace the waits, calls and requests that were open at its last flush, as
//! cut rows. `open.sql` does the same for DuckDB.

use std::any::Any;
use std::cell::RefCell;
use std::hash::Hash;
use std::iter;
use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use indexmap::IndexMap;

use super::any_rows::{Boxed, cast};
use super::listing::Tables;
use super::rows::RowReader;
use crate::excerpt::request_key;
use crate::schema::{
    AsyncOpenWait, AsyncWait, Call, Nanos, OpenCall, OpenRequest, OpenWait, Request, RequestEnded,
    Table, Wait, WholeWait,
};

/// Returns the table's stored rows and then its open ones, or `None` if it has no open ones.
/// `recorded` runs from the start of the trace to its last flush.
pub(crate) fn rows<T: Table>(
    tables: &Tables,
    recorded: Range<Nanos>,
    window: Option<Range<Nanos>>,
) -> Option<Boxed<'_, T>> {
    let name = T::INFO.name;
    let start = recorded.start;
    let until = recorded.end;
    let is_of_waits = name == Wait::INFO.name || name == WholeWait::INFO.name;
    let open_table = match name {
        _ if is_of_waits => OpenWait::INFO,
        _ if name == AsyncWait::INFO.name => AsyncOpenWait::INFO,
        _ if name == Call::INFO.name => OpenCall::INFO,
        _ if name == Request::INFO.name => OpenRequest::INFO,
        _ => return None,
    };
    let open_table = tables.get(open_table.name)?;
    if let Err(error) = open_table.verify(None) {
        return Some(Box::new(iter::once(Err(error))));
    }
    // If the note that a row closed may be lost, only the stored row shows that it did, so all
    // stored rows are read.
    let window = if open_table.lacks_rows() { None } else { window };
    let stored = RowReader::<T>::new(tables.get(name), window);
    Some(if name == Wait::INFO.name {
        let pieces = |wait: Wait| wait.clip(&(start..Nanos::MAX));
        let open = waits(tables, until).map(|waits| waits.filter_map(pieces).collect());
        stored_then_open(stored, open, |wait: &Wait| (wait.task_id, wait.ts))
    } else if is_of_waits {
        let open =
            waits(tables, until).map(|all| all.filter(|it| it.ts < start).map(WholeWait).collect());
        stored_then_open(stored, open, |wait: &WholeWait| (wait.0.task_id, wait.0.ts))
    } else if name == AsyncWait::INFO.name {
        let extend_to_flush = |AsyncOpenWait(wait)| {
            let more = until.saturating_sub(wait.ts.saturating_add(wait.dur)).max(0);
            let runq_dur = wait.runq_dur.map(|dur| dur.saturating_add(more));
            let wait = AsyncWait { dur: wait.dur.saturating_add(more), runq_dur, ..wait };
            wait.clip(&(start..Nanos::MAX))
        };
        let open = still_open(tables, |wait: &AsyncOpenWait| (wait.0.async_id, wait.0.ts));
        let open = open.map(|waits| waits.filter_map(extend_to_flush).collect());
        stored_then_open(stored, open, |wait: &AsyncWait| (wait.async_id, wait.ts))
    } else if name == Request::INFO.name {
        let extend_to_flush = |OpenRequest(mut request)| {
            if request.ended == RequestEnded::Cut {
                let so_far = until.saturating_sub(request.ts);
                request.seen_dur = request.seen_dur.map(|dur| dur.max(so_far));
            }
            request
        };
        let open = still_open(tables, |request: &OpenRequest| request_key(&request.0));
        let open = open.map(|requests| requests.map(extend_to_flush).collect());
        stored_then_open(stored, open, |request: &Request| request.request_id)
    } else {
        let extend_to_flush = |OpenCall(call)| {
            let seen_dur = call.dur.map(|dur| dur.max(until.saturating_sub(call.ts)));
            Call { dur: None, seen_dur: seen_dur.or(call.seen_dur), ..call }
        };
        let open = still_open(tables, |call: &OpenCall| call.0.call_id);
        let open = open.map(|calls| calls.map(extend_to_flush).collect());
        stored_then_open(stored, open, |call: &Call| (call.task_id, call.ts, call.function.clone()))
    })
}

/// Returns the rows that appear only once in a table of open rows. A row is written there at the
/// first flush that finds it open, and again at the first that does not.
fn still_open<T: Table, K: Hash + Eq>(
    tables: &Tables,
    key: fn(&T) -> K,
) -> Result<impl Iterator<Item = T> + use<T, K>> {
    let mut open = IndexMap::new();
    for row in RowReader::<T>::new(tables.get(T::INFO.name), None) {
        let row = row?;
        if open.swap_remove(&key(&row)).is_none() {
            open.insert(key(&row), row);
        }
    }
    Ok(open.into_values())
}

/// Returns the open waits, extended to `until`.
fn waits(tables: &Tables, until: Nanos) -> Result<impl Iterator<Item = Wait>> {
    let extend_to_flush = move |OpenWait(wait)| {
        let more = until.saturating_sub(wait.ts.saturating_add(wait.dur)).max(0);
        // A thread that was runnable stayed so. Whether a blocked one was woken is recorded only
        // when it resumes.
        let runq_dur = wait.runq_dur.filter(|&dur| dur > 0).map(|dur| dur.saturating_add(more));
        Wait { dur: wait.dur.saturating_add(more), runq_dur, ..wait }
    };
    Ok(still_open(tables, |wait: &OpenWait| (wait.0.task_id, wait.0.ts))?.map(extend_to_flush))
}

/// Returns `stored`, and then the rows of `open` that it lacks, since a row may have been published
/// after the last flush. `U` must be the same type as `T`.
fn stored_then_open<'a, T: Table, U: Table, K: Hash + Eq + 'a>(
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
