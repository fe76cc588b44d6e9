//! Finds the tasks that kept their thread for long.

use std::ops::Range;

use anyhow::Result;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{TaskStall, TaskStallKind};
use crate::parking::Carriers;
use crate::stalls::criteria::{MIN_HISTORY, MIN_STALL, UNUSUAL_FACTOR, keep_longest, overlap};
use crate::stalls::histogram::Histogram;
use crate::stalls::stall::Stall;
use crate::{Grouping, Selection};
use tracer_format::schema::{AsyncRun, AsyncRuntime, AsyncState, Nanos, ThreadId};

#[derive(Default)]
struct Runs {
    /// The durations of those that ended with the task parked or done. A goroutine that reads a file
    /// or a terminal in a loop has few of those, and is not judged.
    durations: Histogram,
    /// The longest, each with the position of its thread.
    long: Vec<(AsyncRun, usize)>,
}

pub fn stalls(
    selection: &Selection,
    time: &Range<Nanos>,
    around: Range<Nanos>,
) -> Result<(Carriers, Vec<Stall>)> {
    let Selection { trace, tasks, window, .. } = selection;
    let services = tasks.leaders(Grouping::Command);
    let mut carriers = Carriers::default();
    let mut by_name = IndexMap::<_, Runs, FxBuildHasher>::default();
    let mut note = |(run, thread): (AsyncRun, usize)| {
        let runs = by_name.entry((services[thread], run.name.clone())).or_default();
        if has_ended(&run) {
            runs.durations.add(run.dur);
        }
        if run.dur >= MIN_STALL && overlap(&span(&run), time) > 0 {
            keep_longest(&mut runs.long, (run, thread), |(run, _)| run.dur);
        }
    };
    // A flush cuts a run into several rows.
    let mut open = FxHashMap::<ThreadId, (AsyncRun, usize)>::default();
    for run in trace.rows::<AsyncRun>(Some(around)) {
        let mut run = run?;
        let thread = tasks.position(run.task_id)?;
        let carrier = &tasks.all()[thread];
        carriers.add(carrier, &run);
        match open.remove(&carrier.thread_id) {
            Some((first, _)) if first.async_id == run.async_id && span(&first).end == run.ts => {
                (run.ts, run.dur) = (first.ts, first.dur.saturating_add(run.dur));
            }
            other => other.into_iter().for_each(&mut note),
        }
        if run.end_state == AsyncState::Running {
            open.insert(carrier.thread_id, (run, thread));
        } else {
            note((run, thread));
        }
    }
    open.into_values().for_each(note);

    let mut found = Vec::new();
    for Runs { durations, long } in by_name.into_values() {
        for (run, thread) in long {
            let others =
                if has_ended(&run) { durations.without(run.dur) } else { durations.clone() };
            let usual = others.usual().filter(|_| others.count() >= MIN_HISTORY);
            let kind = match (run.runtime, usual) {
                // Go gives the other goroutines another thread.
                (AsyncRuntime::Go, Some(usual)) if run.dur / UNUSUAL_FACTOR >= usual => {
                    TaskStallKind::KeptThread { usual }
                }
                (AsyncRuntime::Go, _) => continue,
                _ if carriers.is_executor(&tasks.all()[thread]) => TaskStallKind::BlockedExecutor,
                _ => continue,
            };
            let time = span(&run);
            let unfinished = run.end_state == AsyncState::Running && time.end >= window.trace.end;
            let throughout = unfinished && time.start <= window.trace.start;
            let AsyncRun { async_id: id, runtime, name, .. } = run;
            let stall = TaskStall { id, runtime, name, others: 0, kind }.during(thread, time);
            found.push(Stall { unfinished, throughout, ..stall });
        }
    }
    Ok((carriers, found))
}

fn has_ended(run: &AsyncRun) -> bool {
    matches!(run.end_state, AsyncState::Parked | AsyncState::Exited)
}

fn span(run: &AsyncRun) -> Range<Nanos> {
    run.ts..run.ts.saturating_add(run.dur)
}
