//! Makes the rows that replace those of a damaged or missing file: gaps, and placeholder tasks.

use anyhow::Result;

use super::batches::{Batch, Batches};
use super::stored::StoredTrace;
use crate::schema::{
    Call, Gap, GapReason, IdSet, Key, Nanos, ProcessId, Request, Scalar, Table, Task, TaskId,
    ThreadId, Value,
};
use crate::store::layout::is_open_table;

/// The name of a task whose row was in a lost file.
const LOST_TASK: &str = "[lost]";

/// Returns the gaps for the damage that has been found so far.
pub(crate) fn damage_gaps(stored_trace: &StoredTrace) -> Vec<Gap> {
    let start = stored_trace.header.ts;
    let end = stored_trace.manifest.complete_until;
    let mut gaps = Vec::new();
    for (&table, listing) in &stored_trace.tables {
        for (from, to) in listing.faults().filter_map(|fault| fault.lost) {
            // A call or request is stored in the part in which it ended, however early it began.
            let may_be_early = [Call::INFO.name, Request::INFO.name].contains(&table)
                && stored_trace.manifest.role.part.is_some();
            let ts = if may_be_early && from >= 0 { from.min(end) } else { from.clamp(start, end) };
            // A row that was open at a flush may have stayed open until the end.
            let to = if is_open_table(table) { end } else { to };
            let dur = to.clamp(ts, end).saturating_sub(ts);
            let classes = listing
                .table
                .classes
                .iter()
                .filter(|&&class| stored_trace.records(class.recorded_with()) != Some(false));
            let reason = GapReason::Damaged;
            gaps.extend(classes.map(|&class| Gap {
                ts,
                dur,
                cpu: None,
                class,
                reason,
                lost: None,
            }));
        }
    }
    gaps
}

/// Returns a placeholder for each task that other rows refer to and that only a lost file
/// described. Each is a process of its own, with ids that no recorder gives out.
pub(crate) fn lost_tasks(parts: &[StoredTrace]) -> Result<Vec<Task>> {
    let lacks_tasks = |part: &&StoredTrace| part.lacks_rows_of(Task::INFO);
    let mut known = IdSet::default();
    let mut lost = Vec::new();
    if parts.iter().any(|part| lacks_tasks(&part)) {
        for task in parts.iter().flat_map(|part| part.rows::<Task>(None)) {
            known.insert(task?.task_id.0);
        }
    }
    for part in parts.iter().filter(lacks_tasks) {
        for listing in part.tables.values().filter(|listing| listing.table.uses(Task::INFO)) {
            let mut batches = Batches::new(listing.clone(), None);
            let mut used = Batch::default();
            while let Some(mut batch) = batches.next(used)? {
                for (column, cursor) in listing.table.columns.iter().zip(&mut batch.cursors) {
                    if matches!(column.kind.scalar, Scalar::Id(Key::TaskId)) {
                        let ids = std::iter::from_fn(|| i64::take(cursor));
                        let new = ids.filter(|&id| known.insert(id));
                        lost.extend(new.map(|id| placeholder_task(id, part.header.ts)));
                    }
                }
                used = batch;
            }
        }
    }
    Ok(lost)
}

fn placeholder_task(id: i64, since: Nanos) -> Task {
    Task::bare(TaskId(id), ThreadId(!id), ProcessId(!id), since, LOST_TASK.into())
}
