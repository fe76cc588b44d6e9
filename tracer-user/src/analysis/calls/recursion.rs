//! Which calls lie inside another call of their own function.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{CallStats, Indexes, chosen, end, key};
use crate::analysis::order::sorted;
use crate::analysis::{Selection, Task, add};
use crate::schema::{Call, Nanos, ProcessId, ThreadId};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Stack {
    Thread(ThreadId),
    Goroutine(ProcessId, i64),
}

/// A call sorts before those inside it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Timed {
    ts: Nanos,
    end: Reverse<Nanos>,
    depth: i32,
    row: usize,
    stack: Stack,
}

pub fn find(selection: &Selection, indexes: &Indexes, rows: &mut [CallStats]) -> Result<()> {
    let timed = |(call, task): (Call, &Task)| {
        Some(Timed {
            ts: call.ts,
            end: Reverse(call.dur.map(|_| end(&call))?),
            depth: call.depth.unwrap_or(0),
            row: *indexes.get(&key(&call))?,
            stack: (call.goroutine.map(|id| Stack::Goroutine(task.process_id, id)))
                .unwrap_or(Stack::Thread(task.thread_id)),
        })
    };
    let mut calls = sorted(|| chosen(selection).filter_map(|call| call.map(timed).transpose()))?;
    // The end and the depth of each function's outermost call.
    let (mut open, mut room) = (FxHashMap::<_, (Nanos, i32)>::default(), 1024);
    while let Some(Timed { ts, end: Reverse(end), depth, row, stack }) = calls.next()? {
        let outer = open.entry((row, stack)).or_insert((end, depth));
        // Spans that are matched by id overlap at one depth, and are not recursion.
        if end <= outer.0 && depth > outer.1 {
            rows[row].nested += 1;
            add(&mut rows[row].nested_dur, selection.window.clip(ts, end));
        } else {
            *outer = (end, depth);
        }
        if open.len() > room {
            open.retain(|_, &mut (end, _)| end >= ts);
            room = room.max(2 * open.len());
        }
    }
    Ok(())
}
