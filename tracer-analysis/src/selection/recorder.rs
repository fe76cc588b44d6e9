//! Identifies the recorder's own threads, which a recording with `-a` includes.

use rustc_hash::FxHashSet;

use super::task::Task;
use tracer_format::store::Trace;

/// Sets [`Task::recorder`]. The recorder is identified by its pid and not by its name, since
/// another running tracer is a program like any other.
pub fn mark(trace: &Trace, tasks: &mut [Task]) {
    let mut processes = FxHashSet::default();
    for (pid, until) in trace.recorders() {
        // Other processes may have had the same pid before the recorder started and after it
        // exited.
        let holders =
            tasks.iter().filter(|task| task.pid.map(i64::from) == Some(pid) && task.since < until);
        processes.extend(holders.max_by_key(|task| task.since).map(|task| task.process_id));
    }
    tasks.iter_mut().for_each(|task| task.recorder = processes.contains(&task.process_id));
}
