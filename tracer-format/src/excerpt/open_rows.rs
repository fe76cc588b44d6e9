//! Remembers which waits, calls and requests were open at a trace's last flush, so that the next flush writes
//! only what has changed.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::schema::{
    AsyncId, AsyncWait, Call, Ended, Name, Nanos, Request, RequestEnded, RequestId, Rows, TaskId,
    Wait,
};

#[derive(Default)]
pub struct OpenRowTracker {
    waits: Known<(TaskId, Nanos), Wait>,
    async_waits: Known<(AsyncId, Nanos), AsyncWait>,
    calls: Known<CallKey, Call>,
    requests: Known<RequestKey, Request>,
    flushes: u64,
}

/// Identifies an open call. The last two fields say whether the call is known to be still running,
/// or else how long it was seen to run. They are part of the key so that a change in either is
/// written.
type CallKey = (TaskId, Nanos, Name, Option<i32>, Ended, bool, Option<Nanos>);

/// Identifies an open request, and what may be learned about it while it is open. `open.sql` has the
/// same columns.
pub(crate) type RequestKey = (RequestId, Option<Name>, RequestEnded, Option<Nanos>, bool);

pub(crate) fn request_key(request: &Request) -> RequestKey {
    (request.request_id, request.name.clone(), request.ended, request.dur, request.open_ended)
}

/// Each open row, with the number of the last flush at which it was open.
type Known<K, T> = FxHashMap<K, (T, u64)>;

impl OpenRowTracker {
    /// Returns the rows that are new in `open`, and repeats the earlier rows of those
    /// that are no longer in it.
    pub fn changes(&mut self, open: Rows) -> Rows {
        self.flushes += 1;
        let call_key = |call: &Call| {
            let Call { task_id, ts, depth, ended, dur, seen_dur, .. } = *call;
            (task_id, ts, call.function.clone(), depth, ended, dur.is_some(), seen_dur)
        };
        Rows {
            waits: update(&mut self.waits, open.waits, self.flushes, |wait| {
                (wait.task_id, wait.ts)
            }),
            async_waits: update(&mut self.async_waits, open.async_waits, self.flushes, |wait| {
                (wait.async_id, wait.ts)
            }),
            calls: update(&mut self.calls, open.calls, self.flushes, call_key),
            requests: update(&mut self.requests, open.requests, self.flushes, request_key),
            ..Rows::default()
        }
    }
}

fn update<K: Hash + Ord, T: Clone>(
    known: &mut Known<K, T>,
    open: Vec<T>,
    flush: u64,
    key: fn(&T) -> K,
) -> Vec<T> {
    let mut changes = Vec::new();
    for row in open {
        let entry = known.entry(key(&row)).or_insert_with(|| {
            changes.push(row.clone());
            (row, flush)
        });
        entry.1 = flush;
    }
    changes.extend(known.extract_if(|_, (_, seen)| *seen < flush).map(|(_, (row, _))| row));
    changes.sort_by_cached_key(key);
    changes
}
