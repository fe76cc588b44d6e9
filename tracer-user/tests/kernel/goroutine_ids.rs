//! The goroutines that rows name with no probe in the runtime, against those that `runtime.Stack` prints.

use std::collections::BTreeSet;

use crate::shapes::{SOURCES, shell, start, user_stacks};
use crate::support::*;

tests! {
    samples_waits_calls_and_requests_know_their_goroutine,
    a_program_that_does_not_describe_its_goroutines_gets_no_ids,
    so_do_those_of_every_release,
}

/// Returns the runtime's own number in an id.
pub fn number(row: &Row, column: &str) -> Option<i64> {
    Some(row[column].as_i64()? % 100_000_000_000)
}

/// Builds a stripped workload. With `gcc`, Debian's Go need not compile its library again.
pub fn build_go(go: &str, flags: &str, source: &str) {
    need_program("go");
    let environment = "HOME=$PWD GOPROXY=off CGO_ENABLED=1 CC=gcc";
    shell(&format!("{environment} {go} build -ldflags='-s -w' {flags} '{SOURCES}/{source}'"));
}

/// Returns the numbers of the rows of one command that have this function in their stacks.
pub fn numbers(trace: &Trace, table: &str, facts: &Facts, function: &str) -> BTreeSet<Option<i64>> {
    let rows = Vec::from_iter(trace.rows(table).into_iter().filter(|row| row.during(facts)));
    let rows = rows.iter().zip(user_stacks(trace, &rows));
    let wanted = rows.filter(|(_, stack)| stack.functions.iter().any(|name| name == function));
    wanted.map(|(row, _)| number(row, "async_id")).collect()
}

fn assert_ids() {
    let mut process = start("./ids");
    let flags = "-e cpu-clock -F 1999 --buffer-size 32M --probe ./ids:main.shape";
    let recorder = Recorder::attach(&process, &format!("{flags} {REQUESTS}"));
    let running = ["go 60", "c 60", "grow 30", "foreign 60", "ask 0", "askc 0"];
    let running = running.map(|shape| process.ask(shape));
    // The kernel can hide the switch that ends a wait, and with it the stack.
    let waiting = ["syscall 20", "c -20", "park 20"].map(|it| [it; 3].map(|it| process.ask(it)));
    let trace = recorder.stop();
    let [in_go, in_c, growing, foreign, from_go, from_c] = &running;
    let only = |number| BTreeSet::from([number]);

    for (facts, function, goid) in [
        (in_go, "main.inGo", "goid"),
        (in_c, "runtime.asmcgocall", "goid"),
        (foreign, "main.inGo", "other"),
    ] {
        assert_eq!(numbers(&trace, "samples", facts, function), only(Some(facts[goid])));
    }
    let copying = numbers(&trace, "samples", growing, "runtime.copystack");
    assert!(copying.contains(&Some(growing["goid"])), "{copying:?}");

    // The thread that C made has no goroutine once its callback has returned.
    let samples = trace.rows("samples");
    let callback = samples.iter().find(|it| number(it, "async_id") == Some(foreign["other"]));
    let mut later = trace.of("samples", trace.task(callback.unwrap(), "task_id").int("tid"));
    later.retain(|sample| sample.int("ts") > foreign["returned"]);
    let with_ids = later.iter().filter(|sample| !sample["async_id"].is_null()).count();
    assert!(later.len() > 20 && with_ids <= 1, "{with_ids} of {}", later.len());

    for (all, function) in waiting.iter().zip(["syscall.Nanosleep", "usleep"]) {
        let found = all.each_ref().map(|facts| numbers(&trace, "waits", facts, function));
        let mut pairs = found.iter().zip(all);
        assert!(
            pairs.all(|(found, facts)| found.is_subset(&only(Some(facts["goid"])))),
            "{found:?}"
        );
        assert!(found.iter().any(|found| !found.is_empty()), "{function}");
    }
    let idle = waiting[2].iter().flat_map(|it| numbers(&trace, "waits", it, "runtime.schedule"));
    assert_eq!(BTreeSet::from_iter(idle), only(None));

    let calls = trace.rows("calls");
    for facts in running.iter().chain(waiting.as_flattened()) {
        let call = calls.iter().find(|call| call.during(facts)).unwrap();
        assert_eq!(number(call, "async_id"), Some(facts["goid"]));
    }
    for (side, goid) in [("client", "goid"), ("server", "other")] {
        let rows = trace.requests(side);
        let found = rows.iter().map(|row| ["async_id", "end_async_id"].map(|it| number(row, it)));
        assert_eq!(Vec::from_iter(found), [from_go, from_c].map(|it| [Some(it[goid]); 2]));
    }
    let same_task = samples.iter().find(|it| number(it, "async_id") == Some(in_go["goid"]));
    assert!(calls.iter().any(|call| call["async_id"] == same_task.unwrap()["async_id"]));
    std::fs::remove_dir_all("trace").unwrap();
}

fn samples_waits_calls_and_requests_know_their_goroutine() {
    build_go("go", "-o ids", "goroutine_ids.go");
    assert_ids();
}

fn a_program_that_does_not_describe_its_goroutines_gets_no_ids() {
    build_go("go", "-o ids", "goroutine_ids.go");
    shell(r"sed -i 's/\x04goid/\x04gxid/g' ids");
    let mut process = start("./ids");
    let recorder = Recorder::attach(&process, &format!("-e cpu-clock -F 999 {REQUESTS}"));
    let [in_go, _] = ["go 60", "ask 0"].map(|shape| process.ask(shape));
    let trace = recorder.stop();
    assert_eq!(numbers(&trace, "samples", &in_go, "main.inGo"), BTreeSet::from([None]));
    let requests = trace.rows("requests");
    assert!(requests.len() == 2 && requests.iter().all(|row| row["async_id"].is_null()));
}

fn so_do_those_of_every_release() {
    need_full();
    for minor in 20..=26 {
        let go = format!("{}/go", conda(&format!("go-nocgo=1.{minor}")));
        let mode = if minor % 2 == 0 { "pie" } else { "exe" };
        build_go(&go, &format!("-o ids -buildmode={mode}"), "goroutine_ids.go");
        assert_ids();
    }
}
