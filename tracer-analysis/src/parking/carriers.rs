//! Tells which threads a runtime runs its tasks on.

use rustc_hash::FxHashSet;

use crate::Task;
use tracer_format::schema::{AsyncRun, AsyncRuntime, AsyncState, ProcessId, ThreadId};

#[derive(Default)]
pub struct Carriers {
    threads: FxHashSet<ThreadId>,
    /// The threads that a task has left before it was done. Those of a pool for blocking work run
    /// each task to its end.
    executors: FxHashSet<ThreadId>,
    /// Go also keeps threads that may never get a goroutine: spare ones, and its monitor.
    go: FxHashSet<ProcessId>,
}

impl Carriers {
    /// `thread` is the one that carried the run.
    pub fn add(&mut self, thread: &Task, run: &AsyncRun) {
        self.threads.insert(thread.thread_id);
        if run.runtime == AsyncRuntime::Go {
            self.go.insert(thread.process_id);
        } else if matches!(run.end_state, AsyncState::Parked | AsyncState::Yielded) {
            self.executors.insert(thread.thread_id);
        }
    }

    pub fn has(&self, thread: &Task) -> bool {
        self.threads.contains(&thread.thread_id) || self.go.contains(&thread.process_id)
    }

    /// Returns whether tasks take turns on the thread.
    pub fn is_executor(&self, thread: &Task) -> bool {
        self.executors.contains(&thread.thread_id) || self.go.contains(&thread.process_id)
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }
}
