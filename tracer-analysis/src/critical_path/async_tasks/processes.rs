//! Follows a Go process as a whole. Its main thread runs any goroutine or none, so the main goroutine
//! stands for it. Before that begins and after it ends, the threads do.

use std::ops::Range;

use super::history::TaskHistory;
use crate::Task;
use crate::critical_path::cursor::{Visit, Walk};
use tracer_format::schema::{AsyncId, AsyncRuntime, Nanos};

pub(super) struct MainGoroutine {
    id: AsyncId,
    /// The position of the process's main thread.
    thread: usize,
    /// From its first run or wait that was read to its last.
    time: Range<Nanos>,
}

impl TaskHistory {
    /// Notes a run or a wait, if it is a main goroutine's. `leader` is its process's main thread.
    pub(super) fn note_main(
        &mut self,
        (id, runtime): (AsyncId, AsyncRuntime),
        (thread, leader): (usize, &Task),
        time: Range<Nanos>,
    ) {
        if runtime != AsyncRuntime::Go || id.number() != 1 {
            return;
        }
        let new = || MainGoroutine { id, thread, time: time.clone() };
        let main = self.mains.entry(leader.process_id).or_insert_with(new);
        // An exec begins another.
        if main.id != id {
            *main = new();
        }
        main.time = main.time.start.min(time.start)..main.time.end.max(time.end);
    }
}

impl Walk {
    /// Moves the latest visit into or out of its process's main goroutine. Returns it, and the time before
    /// which it must do so again.
    pub fn in_process(&mut self, visit: Visit) -> (Visit, Nanos) {
        let Some(main) = visit.process.and_then(|it| self.path.tasks.mains.get(&it)) else {
            return (visit, Nanos::MIN);
        };
        let (task, async_id, since) = if self.now > main.time.end {
            (visit.task, None, main.time.end)
        } else if self.now > main.time.start {
            (visit.task, Some(main.id), Nanos::MIN)
        } else {
            (main.thread, None, Nanos::MIN)
        };
        let process = visit.process.filter(|_| self.now > main.time.start);
        *self.top() = Visit { task, async_id, process, ..visit };
        (*self.top(), since)
    }
}
