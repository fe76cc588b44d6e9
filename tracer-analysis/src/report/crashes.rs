//! The processes that a fault of their own ended.

use anyhow::Result;
use indexmap::IndexMap;

use crate::{Selection, Task};
use tracer_format::schema::{Exit, Nanos};

/// `SIGILL`, `SIGTRAP`, `SIGABRT`, `SIGBUS`, `SIGFPE` and `SIGSEGV`, as Linux numbers them.
const FAULTS: [i32; 6] = [4, 5, 6, 7, 8, 11];

/// The processes of one name and container that died of one signal. The fields describe the first.
pub struct Crash<'a> {
    pub task: &'a Task,
    pub signal: i32,
    pub ts: Nanos,
    pub count: u64,
}

/// Returns the crashes of the chosen tasks, earliest first.
pub fn crashes(selection: &Selection) -> Result<Vec<Crash<'_>>> {
    let mut found = IndexMap::new();
    for exit in selection.rows::<Exit>() {
        let Exit { ts, task_id, signal, process_exit, .. } = exit?;
        let Some(signal) = signal.filter(|it| process_exit && FAULTS.contains(it)) else {
            continue;
        };
        let Some(at) = selection.tasks.chosen(task_id)? else { continue };
        if selection.window.contains(ts) {
            let task = &selection.tasks.all()[at];
            let key = (&task.comm, task.container_label(), signal);
            found.entry(key).or_insert(Crash { task, signal, ts, count: 0 }).count += 1;
        }
    }
    Ok(found.into_values().collect())
}
