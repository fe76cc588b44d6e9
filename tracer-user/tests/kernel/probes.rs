//! `--probe` on plain C functions.

use crate::support::*;

tests! {
    every_call_has_its_return_value,
    recursion_has_depths_and_durations,
    a_launched_command_is_probed,
}

fn every_call_has_its_return_value() {
    let (mut puppet, mut outsider) = (Process::puppet(), Process::puppet());
    let code = puppet.ask("checksum")["result"];
    let probe = format!("--probe {}:triple", workload("puppet"));
    let recorder = Recorder::attach(&puppet, &probe);
    let count = scaled(2000, 200);
    outsider.ask("call 10");
    let called = puppet.ask(&format!("call {count}"));
    assert_ne!(puppet.ask("checksum")["result"], code);
    let trace = recorder.stop();
    assert_eq!(puppet.ask("checksum")["result"], code);

    let calls = trace.of("calls", puppet.pid());
    assert_eq!((calls.len() as i64, trace.rows("calls").len() as i64), (count, count));
    for (n, call) in calls.iter().enumerate() {
        assert!(call["function"] == "triple" && call["ended"] == "return", "{call:?}");
        assert!(call["retval"] == 3 * n + 1 && call["depth"] == 0, "{call:?}");
        assert!(call.during(&called) && call.end() <= called["to"], "{call:?}");
    }
    assert_eq!(sum(&calls, "retval"), called["result"]);
}

fn recursion_has_depths_and_durations() {
    let mut puppet = Process::puppet();
    let recorder = Recorder::attach(&puppet, &format!("--probe {}:descend", workload("puppet")));
    assert_eq!(puppet.ask("descend 20")["result"], 20);
    let calls = recorder.stop().of("calls", puppet.pid());
    assert_eq!(calls.len(), 21);
    for (depth, call) in calls.iter().enumerate() {
        assert!(call["depth"] == depth && call["retval"] == 20 - depth, "{call:?}");
        assert!(call.int("dur") >= 2 * MS, "{call:?}");
    }
    assert!(calls.windows(2).all(|pair| pair[0].end() >= pair[1].end()));
}

fn a_launched_command_is_probed() {
    let mut recorder =
        Recorder::start(&format!("--probe {}:triple -- @puppet", workload("puppet")));
    let pid = recorder.facts()["pid"];
    recorder.ask("call 5");
    let child = recorder.ask("hand-over 1")["pid"];
    recorder.ask("call 7");
    recorder.close_input();
    let trace = recorder.ends();
    assert_eq!([pid, child].map(|tid| trace.of("calls", tid).len()), [5, 7]);
}
