//! For a guest with 16 CPUs.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;

tests!(invariants_hold_while_threads_migrate);

fn invariants_hold_while_threads_migrate() {
    need_guest();
    assert_eq!(procfs::online_cpus(), 16);
    let trace = record("-a --flush-interval 500ms -- @migrate 24 32");
    trace.assert_whole();
    let mut visited = BTreeMap::<_, BTreeSet<_>>::new();
    for run in trace.rows("runs") {
        let task = trace.task(&run, "task_id");
        if task["comm"] == "migrate" && task["tid"] != task["pid"] {
            visited.entry(task.int("thread_id")).or_default().insert(run.int("cpu"));
        }
    }
    assert_eq!(visited.into_values().collect::<Vec<_>>(), vec![BTreeSet::from_iter(0..16); 24]);
}
