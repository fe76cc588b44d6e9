//! Finds the probed calls that took far longer than their function usually does.

use std::ops::Range;

use anyhow::Result;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::criteria::{MIN_HISTORY, MIN_STALL, UNUSUAL_FACTOR, is_victim, keep_longest, overlap};
use super::histogram::Histogram;
use super::stall::{Kind, Stall};
use crate::Selection;
use crate::subject::Subject;
use tracer_format::schema::{Call, Name, Nanos, ThreadId};

/// A thread that has this many other calls is measured against those alone. It may be the one
/// thread that gets all the slow work, such as reports.
const MIN_OWN_CALLS: u64 = 2;

#[derive(Default)]
struct Calls {
    durations: Histogram,
    long: Vec<Call>,
}

pub fn stalls(
    selection: &Selection,
    time: &Range<Nanos>,
    history_range: Range<Nanos>,
) -> Result<Vec<Stall>> {
    let Selection { trace, tasks, window, .. } = selection;
    let dur = |call: &Call| call.min_known_dur().unwrap_or(0);
    let mut by_function = FxHashMap::<Name, Histogram>::default();
    let mut by_thread = IndexMap::<(Name, ThreadId), Calls, FxBuildHasher>::default();
    for call in trace.rows::<Call>(Some(history_range)) {
        let call = call?;
        let task = tasks.position(call.task_id)?;
        let own =
            by_thread.entry((call.function.clone(), tasks.all()[task].thread_id)).or_default();
        call.dur.into_iter().for_each(|dur| own.durations.add(dur));
        let touches = overlap(&(call.ts..call.ts.saturating_add(dur(&call))), time) > 0;
        if dur(&call) >= MIN_STALL && touches && is_victim(selection, task) {
            keep_longest(&mut own.long, call, dur);
        }
    }
    for ((function, _), calls) in &by_thread {
        by_function.entry(function.clone()).or_default().merge(&calls.durations);
    }

    let mut found = Vec::new();
    for ((function, _), Calls { durations, long }) in by_thread {
        for call in long {
            let others =
                |all: &Histogram| call.dur.map_or_else(|| all.clone(), |dur| all.without(dur));
            let own = Some(others(&durations)).filter(|own| own.count() >= MIN_OWN_CALLS);
            let all = others(&by_function[&function]);
            if own
                .as_ref()
                .unwrap_or(&all)
                .usual()
                .is_some_and(|usual| dur(&call) / UNUSUAL_FACTOR >= usual)
            {
                let usual = all.usual().filter(|_| all.count() >= MIN_HISTORY);
                let subject = Subject::of_call(selection, call)?;
                let unfinished = subject.is_lower_bound() && subject.time.end >= window.trace.end;
                let throughout = unfinished && subject.time.start <= window.trace.start;
                found.push(Stall {
                    in_event_loop: false,
                    subject,
                    kind: Kind::Call { usual },
                    unfinished,
                    throughout,
                    peer: None,
                    batch: false,
                });
            }
        }
    }
    Ok(found)
}
