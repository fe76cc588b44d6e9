//! Tests of async tasks: scripts for single cases, and a simulated runtime for the invariants.

mod census;
mod edges;
mod events;
mod network;
mod properties;
mod simulation;

use bytemuck::Zeroable;
use tracer_common::async_tasks::{async_event::*, async_runtime, park_reason, ready_source};
use tracer_format::check::check_rows;
use tracer_format::schema::{AsyncState, Rows};

use super::script::{CPUS, Script, key, running, task_row, thread_of};
use crate::records::{AsyncEvent, kind};

/// The threads of one process, which has the first one's id. Each runs on a CPU of its own.
const A: u32 = 10;
const B: u32 = 11;
/// The only thread of another process.
const OTHER: u32 = 12;

fn cpu_of(thread: u32) -> u32 {
    (thread - A) % CPUS
}

fn script() -> Script {
    Script::starting_with([running(A, 0), thread_of(A, running(B, 1)), running(OTHER, 2)])
}

fn event(event: u8, task: u64) -> AsyncEvent {
    let source = if [SPAWN, READY].contains(&event) { ready_source::CALLER } else { 0 };
    let runtime = async_runtime::GO;
    AsyncEvent { kind: kind::ASYNC, event, runtime, task, source, ..AsyncEvent::zeroed() }
}

fn park(task: u64, reason: u8) -> AsyncEvent {
    AsyncEvent { reason, ..event(PARK, task) }
}

fn ready(task: u64, source: u8, late: u32) -> AsyncEvent {
    AsyncEvent { source, late, ..event(READY, task) }
}

fn send(script: &mut Script, events: &[(u64, u32, AsyncEvent)]) {
    for &(ts, thread, event) in events {
        script.at(ts, cpu_of(thread), AsyncEvent { key: key(thread), ..event });
    }
}

#[track_caller]
fn finish(script: Script, end: u64) -> Rows {
    let rows = script.end(end);
    assert_eq!(check_rows(&rows, true), [""; 0]);
    rows
}

/// Returns the rows of a trace that has only these events, and ends at 1000.
#[track_caller]
fn replay(events: &[(u64, u32, AsyncEvent)]) -> Rows {
    let mut script = script();
    send(&mut script, events);
    finish(script, 1000)
}

/// Returns the rows of the tasks with this number in order, as in `100-200 on 10 parked` and
/// `200-300 parked mutex ready 250 by task 7 on 11`.
fn life(rows: &Rows, number: i64) -> Vec<String> {
    let tid = |task| task_row(rows, task).tid.unwrap();
    let runs = rows.async_runs.iter().filter(|run| run.async_id.number() == number).map(|run| {
        (run.ts, run.dur, format!("on {} {}", tid(run.task_id), run.end_state.as_str()))
    });
    let waits = rows.async_waits.iter().filter(|wait| wait.async_id.number() == number).map(|it| {
        let words = [
            Some(it.state.as_str().into()),
            it.reason.map(|reason| reason.as_str().into()),
            it.runq_dur.map(|queued| format!("ready {}", it.ts + it.dur - queued)),
            it.wake_source.map(|source| format!("by {}", source.as_str())),
            it.waker_async_id.map(|id| id.number().to_string()),
            it.waker_task_id.map(|task| format!("on {}", tid(task))),
            it.cut.then(|| "cut".into()),
        ];
        (it.ts, it.dur, Vec::from_iter(words.into_iter().flatten()).join(" "))
    });
    let mut all = Vec::from_iter(runs.chain(waits));
    all.sort();
    all.into_iter().map(|(ts, dur, what)| format!("{ts}-{} {what}", ts + dur)).collect()
}
