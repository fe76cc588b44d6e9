//! What stands in for the rows of a damaged or missing file: gaps, and tasks without names.

use std::io;

use anyhow::Result;
use rustix::io::Errno;

use super::Files;
use super::batches::{Batch, Batches};
use crate::schema::{
    Call, Gap, GapReason, IdSet, Key, Nanos, ProcessId, Scalar, Table, Task, TaskId, ThreadId,
    Value,
};
use crate::store::layout::{Span, is_open_table};

/// The name of a task whose row was in a lost file.
const LOST_TASK: &str = "[lost]";

/// Something that is wrong with a table's files.
#[derive(Clone, Debug)]
pub struct Fault {
    pub message: String,
    /// Where the rows lay that it cost, if any.
    pub lost: Option<Span>,
}

impl Fault {
    pub fn harmless(message: String) -> Self {
        Self { message, lost: None }
    }

    pub fn at_any_time(message: String) -> Self {
        Self { message, lost: Some((Nanos::MIN, Nanos::MAX)) }
    }
}

/// Whether the reader ran out of something, which says nothing about the file.
pub fn is_shortage(error: &anyhow::Error) -> bool {
    const SHORTAGES: [Errno; 6] =
        [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::NOBUFS, Errno::AGAIN, Errno::INTR];
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|cause| {
        cause.kind() == io::ErrorKind::OutOfMemory
            || Errno::from_io_error(cause).is_some_and(|errno| SHORTAGES.contains(&errno))
    })
}

/// For the damage that has been found so far.
pub fn gaps(files: &Files) -> Vec<Gap> {
    let (start, end) = (files.header.ts, files.manifest.complete_until);
    let mut gaps = Vec::new();
    for (&table, listing) in &files.tables {
        for (from, to) in listing.faults().filter_map(|fault| fault.lost) {
            // A call is in the part in which it ended, however early it began.
            let is_early_call = table == Call::INFO.name && files.manifest.role.part.is_some();
            let ts =
                if is_early_call && from >= 0 { from.min(end) } else { from.clamp(start, end) };
            // What was open when it was noted may have stayed so to the end.
            let to = if is_open_table(table) { end } else { to };
            let dur = to.clamp(ts, end).saturating_sub(ts);
            let classes = listing
                .table
                .classes
                .iter()
                .filter(|&&class| files.records(class.recorded_with()) != Some(false));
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

/// A row for each task that other rows name and that only a lost file described. Each is a process
/// of its own, with ids that no recorder gives out.
pub fn lost_tasks(parts: &[Files]) -> Result<Vec<Task>> {
    let lacks_tasks = |part: &&Files| part.lacks_rows_of(Task::INFO);
    let (mut known, mut lost) = (IdSet::default(), Vec::new());
    if parts.iter().any(|part| lacks_tasks(&part)) {
        for task in parts.iter().flat_map(|part| part.rows::<Task>(None)) {
            known.insert(task?.task_id.0);
        }
    }
    for part in parts.iter().filter(lacks_tasks) {
        for listing in part.tables.values().filter(|listing| listing.table.uses(Task::INFO)) {
            let (mut batches, mut used) = (Batches::new(listing.clone(), None), Batch::default());
            while let Some(mut batch) = batches.next(used)? {
                for (column, cursor) in listing.table.columns.iter().zip(&mut batch.cursors) {
                    if matches!(column.kind.scalar, Scalar::Id(Key::TaskId)) {
                        let ids = std::iter::from_fn(|| i64::take(cursor));
                        let new = ids.filter(|&id| known.insert(id));
                        lost.extend(new.map(|id| nameless(id, part.header.ts)));
                    }
                }
                used = batch;
            }
        }
    }
    Ok(lost)
}

fn nameless(id: i64, since: Nanos) -> Task {
    Task::bare(TaskId(id), ThreadId(!id), ProcessId(!id), since, LOST_TASK.into())
}
