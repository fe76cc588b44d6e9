//! Looks for a hog outside the scope, when a request's path does not show who had the CPU.
//!
//! Such a task is seen only as it gives a CPU to one of the scope. A request is short, so its own
//! threads may see none of that, while all the threads of the scope together do.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::line::sum_by_key;
use super::summary::ConcurrentStall;
use super::tree::PathTree;
use super::unknowns::{UnknownCause, unknown_times};
use crate::{Selection, add};
use tracer_format::schema::{Nanos, Wait};

/// The percentage of the path for which the holder of the CPU must be unknown.
const MIN_UNKNOWN_SHARE: f64 = 50.0;
/// The percentage of the path for which tasks of one name must have been seen.
const MIN_SEEN_SHARE: f64 = 2.0;

/// Returns a task of the name that was seen on a CPU for longest.
pub fn busiest_outsider<'a>(
    selection: &'a Selection,
    tree: &PathTree,
) -> Result<Option<ConcurrentStall<'a>>> {
    let Selection { trace, tasks, .. } = selection;
    let unknown = unknown_times(tree).into_iter().find(|it| it.cause == UnknownCause::Queue);
    if !tree.is_request || unknown.is_none_or(|it| tree.share(it.time) < MIN_UNKNOWN_SHARE) {
        return Ok(None);
    }
    let mut seen = FxHashMap::<usize, Nanos>::default();
    for wait in trace.rows::<Wait>(Some(tree.time.clone())) {
        let Wait { ts, dur, prev_task_id, prev_dur, .. } = wait?;
        let Some((id, ran)) = prev_task_id.zip(prev_dur) else { continue };
        let end = ts.saturating_add(dur);
        let inside =
            end.min(tree.time.end).saturating_sub(end.saturating_sub(ran).max(tree.time.start));
        add(seen.entry(tasks.position(id)?).or_default(), inside.max(0));
    }
    seen.retain(|&task, _| tasks.all()[task].pid.is_some());
    let name = |task: usize| tasks.all()[task].label_without_ids();
    let names = sum_by_key(seen.iter().map(|(&task, &dur)| (name(task), dur)));
    let busiest = names.first().filter(|(_, dur)| tree.share(*dur) >= MIN_SEEN_SHARE);
    let own = seen.iter().filter(|&(&task, _)| busiest.is_some_and(|it| it.0 == name(task)));
    Ok(own.max_by_key(|&(task, dur)| (dur, task)).map(|(&task, &dur)| ConcurrentStall {
        task: &tasks.all()[task],
        dur,
        what: "seen on a CPU, from outside the scope".into(),
    }))
}
