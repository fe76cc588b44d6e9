//! Tells how each thread of a server works, from who reads requests and who answers them.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Selection, Task};
use tracer_format::schema::{ProcessId, Request, ThreadId};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It reads requests. It may serve one at a time, interleave them, or hand them off.
    Reader,
    /// It only answers requests that others have read, one after another.
    Worker,
    /// It belongs to a runtime that moves requests among its threads, as those of Go and tokio do.
    Shared,
}

#[derive(Default)]
pub struct Roles {
    readers: FxHashSet<ThreadId>,
    /// The threads that answered a request which another had read, with their processes.
    takers: FxHashMap<ThreadId, ProcessId>,
}

impl Roles {
    /// Notes a server's request.
    pub fn note(&mut self, Selection { tasks, .. }: &Selection, request: &Request) -> Result<()> {
        let task = |id| tasks.position(id).map(|position| &tasks.all()[position]);
        let reader = task(request.task_id)?.thread_id;
        self.readers.insert(reader);
        // A socket may be closed by a thread that did no work for its request.
        let writer = request.end_task_id.filter(|_| request.dur.is_some()).map(task).transpose()?;
        if let Some(writer) = writer.filter(|writer| writer.thread_id != reader) {
            self.takers.insert(writer.thread_id, writer.process_id);
        }
        Ok(())
    }

    /// Returns the role of each of the tasks.
    pub fn of(&self, tasks: &[Task]) -> Vec<Role> {
        let both = self.takers.iter().filter(|(thread, _)| self.readers.contains(thread));
        let shared = FxHashSet::from_iter(both.map(|(_, process)| process));
        let role = |task: &Task| match task {
            _ if shared.contains(&task.process_id) => Role::Shared,
            _ if self.takers.contains_key(&task.thread_id) => Role::Worker,
            _ => Role::Reader,
        };
        tasks.iter().map(role).collect()
    }
}
