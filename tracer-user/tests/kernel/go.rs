//! Probes in Go, whose stacks move and whose calls change threads.

use std::process::Command;

use crate::shapes::{SOURCES, shell};
use crate::support::*;

tests! {
    growing_moving_and_panicking_calls_count_once,
    every_function_probed_changes_no_output_even_if_the_recorder_is_killed,
}

/// Starts a stripped `./goroutines`. Guests have no compiler, and are given one.
pub fn start() -> Process {
    if in_guest() {
        std::fs::copy(workload("goroutines"), "goroutines").unwrap();
    } else {
        need_program("go");
        shell(&format!(
            "HOME=$PWD GOPROXY=off go build -ldflags='-s -w' '{SOURCES}/goroutines.go'"
        ));
    }
    let mut process = Process::spawn(&mut Command::new("./goroutines"));
    process.facts();
    process
}

fn growing_moving_and_panicking_calls_count_once() {
    let mut process = start();
    let probes =
        ["grow", "move", "fail", "rescue"].map(|f| format!("--probe ./goroutines:main.{f}"));
    let recorder = Recorder::attach(&process, &format!("{} --args 2", probes.join(" ")));
    let [goroutine, thread, rescued] =
        ["grow 300", "move", "panic 2"].map(|command| process.ask(command)["result"]);
    let trace = recorder.stop();
    let mut calls = trace.rows("calls");
    calls.sort_by_key(|call| call.int("ts"));
    assert_eq!((calls.len(), rescued), (306, 5));
    assert!(calls.iter().all(|call| call["cpu_dur"].is_null()));

    // The goroutine's stack was copied to a larger one several times on the way down.
    for (call, depth) in calls[..301].iter().zip(0..) {
        assert_eq!(call.outline(), format!("{depth} main.grow return {}", 300 - depth));
        assert!(call["args"] == serde_json::json!([300 - depth, -1]), "{call:?}");
        assert_eq!(call["goroutine"], calls[0]["goroutine"]);
    }
    assert_eq!(calls[0]["goroutine"], goroutine);

    let moved = &calls[301];
    assert_eq!(moved.outline(), format!("0 main.move return {thread}"));
    assert_eq!(trace.task(moved, "end_task_id")["tid"], thread);

    let panicked: Vec<_> = calls[302..].iter().map(Row::outline).collect();
    let unwound = [1, 2, 3].map(|depth| format!("{depth} main.fail unwound null"));
    assert!(panicked[0] == "0 main.rescue return 5" && panicked[1..] == unwound, "{panicked:?}");
}

fn every_function_probed_changes_no_output_even_if_the_recorder_is_killed() {
    need_full();
    if in_guest() {
        skip("thousands of probes take too long under emulation");
    }
    let mut process = start();
    let expected = process.ask("digest 20")["result"];
    let probe = "--probe ./goroutines:* --classes calls --flush-interval 100ms";
    let recorder = Recorder::attach(&process, probe);
    assert_eq!(process.ask("digest 20")["result"], expected);
    let trace = recorder.stop();
    let calls = trace.rows("calls");
    let functions: std::collections::BTreeSet<_> =
        calls.iter().map(|call| call["function"].as_str().unwrap()).collect();
    assert!(functions.len() > 300 && functions.contains("runtime.mallocgc"), "{functions:?}");
    if trace.rows("gaps").is_empty() {
        let grown = calls.iter().filter(|call| call["function"] == "main.grow");
        assert_eq!(grown.filter(|call| call["ended"] == "return").count(), 20 * 4 * 41);
    }

    std::fs::remove_dir_all("trace").unwrap();
    let mut recorder = Recorder::attach(&process, probe);
    // The workload is given more work than it can finish while it is probed and the recorder flushes.
    let rounds = 200;
    (0..rounds).for_each(|_| process.tell("digest 20"));
    assert_eq!(process.facts()["result"], expected);
    recorder.signal(Signal::KILL);
    recorder.finish();
    (1..rounds).for_each(|_| assert_eq!(process.facts()["result"], expected));
}
