//! Looks for a session that was idle in a transaction while a query hung.
//!
//! Only the end of a wait shows who held a lock. Until then, such a session is the next thing to look at.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::line::{Line, Role};
use super::summary::ConcurrentStall;
use super::tree::PathTree;
use crate::Selection;
use crate::critical_path::{RequestInfo, ThreadState, Woken};
use tracer_format::schema::{Exit, Nanos, Request, Side};

/// The beginning of a transaction is looked for this long before the query.
const MAX_AGE: Nanos = 60_000_000_000;

struct Session {
    task: usize,
    connection: i64,
    is_in_transaction: bool,
    /// Its last statement, and when that ended.
    last: RequestInfo,
    since: Nanos,
}

/// Returns the session of the same database that had been idle for longest, if the path ends in a
/// query whose wait never ended.
pub fn idle_transaction<'a>(
    selection: &'a Selection,
    tree: &PathTree,
) -> Result<Option<ConcurrentStall<'a>>> {
    let Selection { trace, tasks, .. } = selection;
    let hangs = |line: &&Line| {
        matches!(line.role, Role::Does(ThreadState::Blocked(_, Some(Woken::NotYet))))
            && line.requests.duty.serving.as_ref().is_some_and(RequestInfo::is_sql)
    };
    let Some(line) = tree.lines.iter().filter(hangs).max_by_key(|line| line.excess()) else {
        return Ok(None);
    };
    let time = tree.time.start.saturating_sub(MAX_AGE)..tree.time.end;
    let mut sessions = FxHashMap::<_, Session>::default();
    for row in trace.rows::<Request>(Some(time.clone())) {
        let row = row?;
        let (task, last) = (tasks.position(row.task_id)?, RequestInfo::of(&row));
        let own = &tasks.all()[task];
        let is_same_database = own.container_label() == line.task.container_label()
            && (own.process_id == line.task.process_id || own.comm == line.task.comm);
        if row.side != Side::Server || !last.is_sql() || !is_same_database || row.ts >= time.end {
            continue;
        }
        let earlier = sessions.get(&own.thread_id).filter(|it| it.connection == row.connection);
        let was_in_transaction = earlier.is_some_and(|it| it.is_in_transaction);
        let session = Session {
            task,
            connection: row.connection,
            is_in_transaction: last.opens_transaction().unwrap_or(was_in_transaction),
            last,
            since: row.dur.map_or(Nanos::MAX, |dur| row.ts.saturating_add(dur)),
        };
        sessions.insert(own.thread_id, session);
    }
    for exit in trace.rows::<Exit>(Some(time)) {
        sessions.remove(&tasks.all()[tasks.position(exit?.task_id)?].thread_id);
    }
    let idle =
        sessions.into_values().filter(|it| it.is_in_transaction && it.since <= line.span.start);
    Ok(idle.min_by_key(|it| (it.since, it.task)).map(|session| ConcurrentStall {
        task: &tasks.all()[session.task],
        dur: tree.time.end.saturating_sub(session.since),
        what: format!("idle in a transaction, after {}", session.last.label()),
    }))
}
