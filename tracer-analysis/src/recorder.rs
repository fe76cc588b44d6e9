//! The recorder's own threads, which are in the scope of `-a`.

use rustc_hash::FxHashSet;

use super::Task;
use tracer_format::store::Trace;

/// Names prove nothing: another tracer is a program like any other.
pub fn mark(trace: &Trace, tasks: &mut [Task]) {
    let mut processes = FxHashSet::default();
    for (pid, until) in trace.recorders() {
        // Others may have had its pid before it began, and after it ended.
        let holders =
            tasks.iter().filter(|task| task.pid.map(i64::from) == Some(pid) && task.since < until);
        processes.extend(holders.max_by_key(|task| task.since).map(|task| task.process_id));
    }
    tasks.iter_mut().for_each(|task| task.recorder = processes.contains(&task.process_id));
}
