//! Finds the calls that lie inside another call of the same function.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::chosen::{Indexes, chosen, end, key};
use super::stats::CallStats;
use crate::{Selection, Task, add};
use tracer_format::schema::{Call, Nanos, ProcessId, ThreadId};
use tracer_format::sort::sorted;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Stack {
    Thread(ThreadId),
    Goroutine(ProcessId, i64),
}

/// The order of the fields makes a call sort before the calls inside it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Timed {
    ts: Nanos,
    end: Reverse<Nanos>,
    depth: i32,
    row: usize,
    stack: Stack,
    has_dur: bool,
}

pub fn find(selection: &Selection, indexes: &Indexes, rows: &mut [CallStats]) -> Result<()> {
    let timed = |(call, task): (Call, &Task)| {
        Some(Timed {
            ts: call.ts,
            end: Reverse(call.min_known_dur().map(|_| end(&call))?),
            depth: call.depth.unwrap_or(0),
            row: *indexes.get(&key(&call))?,
            stack: (call.goroutine.map(|id| Stack::Goroutine(task.process_id, id)))
                .unwrap_or(Stack::Thread(task.thread_id)),
            has_dur: call.dur.is_some(),
        })
    };
    let mut calls = sorted(|| chosen(selection).filter_map(|call| call.map(timed).transpose()))?;
    // For each function and stack, `open` holds the end and the depth of the outermost call: first
    // among the calls that have a duration, then among all calls.
    let (mut open, mut prune_above) = (FxHashMap::<_, [(Nanos, i32); 2]>::default(), 1024);
    while let Some(Timed { ts, end: Reverse(end), depth, row, stack, has_dur }) = calls.next()? {
        let [timed, all] = open.entry((row, stack)).or_insert([(Nanos::MIN, 0); 2]);
        let is_inside = |outer: &mut (Nanos, i32)| {
            // Spans that are matched by id overlap at one depth, and are not recursion.
            let is_inside = end <= outer.0 && depth > outer.1;
            *outer = if is_inside { *outer } else { (end, depth) };
            is_inside
        };
        if has_dur && is_inside(timed) {
            rows[row].nested += 1;
            add(&mut rows[row].nested_dur, selection.window.clip(ts, end));
        }
        if is_inside(all) {
            add(&mut rows[row].without_end.nested_dur, selection.window.clip(ts, end));
        }
        if open.len() > prune_above {
            open.retain(|_, ends| ends.iter().any(|&(end, _)| end >= ts));
            prune_above = prune_above.max(2 * open.len());
        }
    }
    Ok(())
}
