//! Tests what is said of threads in CPython, HotSpot and Node.

use std::ops::Range;

use super::*;
use crate::report::{by_function, summary};
use crate::script::By::{Nothing, Packet, Thread, Timer};
use crate::script::{MS, Script, US};
use tracer_format::fixtures::task;
use tracer_format::schema::Nanos;

const END: Nanos = 3000 * MS;
const GIL: &str = "futex: pthread_cond_timedwait; take_gil; look_up at /a.py in [python]";
const IDLE: &str =
    "futex: PyThread_acquire_lock_timed; _worker at /lib/python3.9/thread.py in [python]";
const HOG: &str = "PyObject_Malloc; render at /a.py in [python]; handle at /a.py in [python]";
const HASH: &str = "sha256 in /lib/libcrypto.so; digest at /a.py in [python]";

/// Returns the threads of one process.
fn process(names: &[&str]) -> Script {
    let mut script = Script::new(names);
    script.rows.tasks = (1..).zip(names).map(|(tid, name)| task(1, tid, name)).collect();
    script
}

/// Makes thread 1 ask for the GIL every 5 ms.
fn tries(script: &mut Script, time: Range<Nanos>) {
    for ts in time.step_by(5 * MS as usize) {
        script.waits(1, ts..ts + 5 * MS - 20 * US, GIL, Timer);
    }
}

/// Returns the kind of the first stall, each thread of its main cause with what it did, and the
/// holder of the event loop.
fn answer(script: &Script) -> Vec<String> {
    let (_stored, selection) = script.open(END);
    let explanation = explain(&selection, &Question::Anything).unwrap();
    let Some(PathSummary { topic: Topic::Stall { stall, .. }, tree, headline, .. }) =
        explanation.summary().unwrap().path
    else {
        return Vec::new();
    };
    let clauses = headline.causes[0].clauses.iter().map(|clause| {
        let Action::Was { line, code, .. } = &clause.action else { panic!("no state stands out") };
        let line = &tree.lines[*line];
        let code = match code {
            Some(Code::InRuntime(code) | Code::PausedIn(code)) => {
                let RuntimeCode { function, caller } = code;
                format!(" {function} < {}", caller.as_deref().unwrap_or("?"))
            }
            _ => String::new(),
        };
        format!("{} {}{code}", line.task.comm, line.label(false))
    });
    let holder = headline.loop_holder.as_ref().map(|function| format!("held by {function}"));
    [stall.kind.as_str().to_owned()].into_iter().chain(clauses).chain(holder).collect()
}

/// `victim` waits for the GIL for a second, 5 ms at a time, while `hasher` runs without it.
fn contended(other: &str) -> Script {
    let mut script = process(&["victim", "hasher", "other"]);
    script.waits(1, 0..1000 * MS, IDLE, Thread(3));
    for ts in (1001 * MS..2000 * MS).step_by(6 * MS as usize) {
        tries(&mut script, ts..ts + 5 * MS);
    }
    script.waits(1, 2010 * MS..END, IDLE, Nothing);
    script.samples_task(2, None, 0..END, HASH);
    script.samples_task(3, None, 0..END, other);
    script
}

#[test]
fn the_gil_is_held_by_the_thread_that_interprets_and_not_by_any_that_runs() {
    assert_eq!(
        answer(&contended(HOG)),
        ["gil", "victim waiting on the GIL", "other running render < handle"]
    );
}

#[test]
fn a_holder_that_is_preempted_keeps_the_gil() {
    let mut script = contended(HOG);
    for ts in (0..100).map(|turn| 1000 * MS + turn * 10 * MS) {
        script.queues(3, ts + MS..ts + 10 * MS, 2);
    }
    let stack_id = Some(script.stack(HOG));
    let preemptions = script.rows.waits.iter_mut().filter(|wait| wait.reason.is_none());
    preemptions.for_each(|wait| wait.stack_id = stack_id);
    let holder = answer(&script).into_iter().find(|it| it.starts_with("other queued"));
    assert!(holder.is_some_and(|it| it.ends_with(" render < handle")));
}

#[test]
fn without_evidence_no_thread_is_said_to_hold_the_gil() {
    assert_eq!(answer(&contended(HASH)), ["gil", "victim waiting on the GIL"]);
}

#[test]
fn native_code_that_keeps_the_gil_is_known_by_its_release() {
    let mut script = process(&["victim", "hasher", "parser"]);
    script.waits(1, 0..1000 * MS, IDLE, Thread(3));
    tries(&mut script, 1001 * MS..2001 * MS);
    script.waits(1, 2001 * MS..2003 * MS, GIL, Thread(3)).waits(1, 2010 * MS..END, IDLE, Nothing);
    script.samples_task(2, None, 0..END, HASH);
    script.samples_task(3, None, 0..END, "scan in /l/_json.so; load at /a.py in [python]");
    assert_eq!(answer(&script), ["wait", "victim waiting on the GIL", "parser running load < ?"]);
}

#[test]
fn the_summary_has_the_programs_functions_and_counts_the_gil_as_delay() {
    let (_stored, selection) = contended(HOG).open(END);
    let summary = summary(&selection, &[], None).unwrap();
    assert_eq!(
        Vec::from_iter(summary.functions.iter().map(|it| &*it.function)),
        ["digest", "render"]
    );
    assert_eq!((summary.delayed_rows, summary.blocked[0].held_by), (1, Some("gil")));
    let leaves = by_function(&selection, Some(2)).unwrap();
    assert_eq!(
        Vec::from_iter(leaves.rows().map(|it| it.function.to_string())),
        ["PyObject_Malloc", "sha256"]
    );
}

#[test]
fn a_wait_in_a_jvm_is_named_and_leads_to_whoever_ended_it() {
    for (inside, expected) in [
        ("[jvm monitorenter] in [jit]", Some("waiting on a monitor")),
        ("[jvm safepoint] in [jit]", Some("waiting at a safepoint")),
        ("[jvm allocation] in [jit]", Some("waiting on an allocation")),
        (
            "G1CollectedHeap::attempt_allocation_slow; [jvm allocation] in [jit]",
            Some("waiting on a garbage collection"),
        ),
        ("java.util.concurrent.locks.ReentrantLock.lock in [java]", Some("waiting on a lock")),
        (
            "java.util.concurrent.locks.ReentrantLock.lock in [java]; \
             java.util.concurrent.LinkedBlockingQueue.take in [java]",
            None,
        ),
    ] {
        let mut script = process(&["victim", "other"]);
        let place = format!("futex: pthread_cond_wait; ?; {inside}; a.B.get in [java]");
        script.waits(1, 1000 * MS..1200 * MS, &place, Thread(2));
        script.samples_task(
            2,
            None,
            0..END,
            "java.lang.Math.sqrt in [java]; a.B.sum in [java]; a.B.all in [java]",
        );
        let expected = expected.map(|state| {
            ["wait".into(), format!("victim {state}"), "other running a.B.sum < a.B.all".into()]
        });
        assert_eq!(answer(&script), Vec::from_iter(expected.into_iter().flatten()), "{inside}");
    }
}

#[test]
fn an_event_loop_is_held_by_the_function_whose_callees_share_the_time() {
    let mut script = process(&["node"]);
    for ts in (0..50).chain(95..150).map(|turn| turn * 20 * MS) {
        script.waits(1, ts..ts + 19 * MS, "epoll_wait: uv__io_poll; uv_run", Packet);
    }
    for (ts, leaf) in (1000 * MS..).step_by(300 * MS as usize).zip(["head", "body", "foot"]) {
        let frames = format!(
            "sort in [javascript]; {leaf} at /a.js in [javascript]; page at /a.js in [javascript]; \
             emit at node:events in [javascript]; uv_run"
        );
        script.samples_task(1, None, ts..ts + 300 * MS, &frames);
    }
    assert_eq!(answer(&script), ["busy", "node running page < ?", "held by page"]);
}
