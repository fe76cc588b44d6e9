//! Tells how each thread of a server works, from who reads requests and who answers them.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Selection, Task, add};
use tracer_format::schema::{Nanos, ProcessId, Request, ThreadId};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It reads requests. It may serve one at a time, interleave them, or hand them off.
    Reader,
    /// It only answers requests that others have read, one after another.
    Worker,
    /// It belongs to a runtime that moves requests among its threads, as those of Go and tokio do.
    Shared,
}

/// A pool may answer the odd request on another thread, as for an asynchronous servlet. A process is
/// a runtime that moves requests only if such requests have more than this share of the time.
const MAX_MOVED_PERCENT: Nanos = 5;

#[derive(Default)]
pub struct Roles {
    readers: FxHashSet<ThreadId>,
    /// For each thread, the time of the requests that it answered and another had read.
    taken: FxHashMap<(ProcessId, ThreadId), Nanos>,
    /// The time of each process's answered requests.
    totals: FxHashMap<ProcessId, Nanos>,
}

impl Roles {
    /// Notes a server's request.
    pub fn note(&mut self, Selection { tasks, .. }: &Selection, request: &Request) -> Result<()> {
        let task = |id| tasks.position(id).map(|position| &tasks.all()[position]);
        let reader = task(request.task_id)?.thread_id;
        self.readers.insert(reader);
        // A socket may be closed by a thread that did no work for its request.
        if let Some((writer, dur)) = request.end_task_id.zip(request.dur) {
            let &Task { process_id, thread_id, .. } = task(writer)?;
            let dur = if request.open_ended { 0 } else { dur };
            add(self.totals.entry(process_id).or_default(), dur);
            if thread_id != reader {
                add(self.taken.entry((process_id, thread_id)).or_default(), dur);
            }
        }
        Ok(())
    }

    /// Returns the role of each of the tasks.
    pub fn of(&self, tasks: &[Task]) -> Vec<Role> {
        let mut moved = FxHashMap::<_, Nanos>::default();
        for (&(process, thread), &dur) in &self.taken {
            if self.readers.contains(&thread) {
                add(moved.entry(process).or_default(), dur);
            }
        }
        moved.retain(|process, dur| *dur > self.totals[process] / 100 * MAX_MOVED_PERCENT);
        let role = |&Task { process_id, thread_id, .. }: &Task| {
            let has_taken = self.taken.contains_key(&(process_id, thread_id));
            match has_taken && !self.readers.contains(&thread_id) {
                _ if moved.contains_key(&process_id) => Role::Shared,
                true => Role::Worker,
                false => Role::Reader,
            }
        };
        tasks.iter().map(role).collect()
    }
}
