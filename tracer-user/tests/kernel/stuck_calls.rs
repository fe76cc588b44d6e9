//! Calls that were not seen to end, and for how long each is said to have lasted.

use std::fs;

use crate::support::*;

tests! {
    a_call_that_hangs_is_the_slowest_and_one_that_was_left_is_not,
    a_call_hangs_until_the_last_flush_of_a_killed_recorder,
    a_call_hangs_until_its_process_is_killed_or_its_class_is_switched_off,
    a_call_from_before_the_trace_lasts_from_its_start,
    a_hang_fires_a_trigger_though_its_entry_is_held_back,
    a_span_that_an_error_left_does_not_hang,
    a_goroutine_hangs_unless_it_has_panicked,
    a_held_entry_is_paired_with_its_own_exit_on_another_thread,
    a_preempted_call_has_its_cpu_time,
}

const BLOCKS: &str = "thread 1";
const SPINS: &str = "thread 2";
const JUMPS: &str = "thread 3";

fn hangs() -> Process {
    Process::workload("hangs", &[]).0
}

fn attach(process: &Process, flags: &str) -> Recorder {
    let flags = format!("--flush-interval 50ms {flags}");
    Recorder::attach(process, &flags.replace('@', &workload("hangs")))
}

/// Returns a time that the trace has passed, and that is well after any call so far began.
fn linger(recorder: &mut Recorder) -> i64 {
    let later = now() + 300 * MS;
    recorder.wait_for("some time has passed", || {
        manifest("trace")["complete_until"].as_i64() > Some(later + 100 * MS)
    });
    later
}

fn only_call(trace: &Trace, facts: &Facts) -> Row {
    let mut calls = trace.of("calls", facts["result"]);
    assert!(calls.len() == 1 && calls[0]["dur"].is_null(), "{calls:?}");
    calls.remove(0)
}

fn seen_until(call: &Row) -> i64 {
    call.int("ts") + call["seen_dur"].as_i64().unwrap_or(0)
}

fn end_of(trace: &Trace) -> i64 {
    trace.manifest["complete_until"].as_i64().unwrap()
}

fn a_call_that_hangs_is_the_slowest_and_one_that_was_left_is_not() {
    for flags in ["", "--min-duration 5ms", "--classes calls"] {
        let _ = fs::remove_dir_all("trace");
        let mut process = hangs();
        let mut recorder = attach(&process, &format!("--probe @:handle {flags}"));
        let [left, blocked, _] = [JUMPS, BLOCKS, "quick"].map(|command| process.ask(command));
        let spinning = flags.is_empty().then(|| process.ask(SPINS));
        let later = linger(&mut recorder);
        let trace = recorder.stop();

        let stuck = only_call(&trace, &blocked);
        assert!(stuck.during(&blocked) && stuck["ended"] == "cut", "{flags}: {stuck:?}");
        assert_eq!(seen_until(&stuck), end_of(&trace), "{flags}");
        let left = only_call(&trace, &left);
        assert!(seen_until(&left) < later && left["ended"] == "unknown", "{flags}: {left:?}");
        let Some(spinning) = spinning else { continue };
        let spun = only_call(&trace, &spinning);
        assert!(seen_until(&spun) > spinning["to"], "{spun:?}");

        let row = &json("report trace --by call")[0];
        assert_eq!(row["least_max_dur"], stuck["seen_dur"]);
        assert_eq!(row["slowest_unfinished"][0]["tid"], blocked["result"]);
        assert!(row["max_dur"].as_i64() < row["least_p99_dur"].as_i64(), "{row}");
        for view in ["", "--by call"] {
            let shown = run(&mut tracer(&format!("report trace {view}"))).exited(0).stdout;
            assert!(shown.contains("at least "), "{shown}");
        }
    }
}

fn a_call_hangs_until_the_last_flush_of_a_killed_recorder() {
    for flags in ["", "--min-duration 5ms --rotate 200ms"] {
        let _ = fs::remove_dir_all("trace");
        let mut process = hangs();
        let mut recorder = attach(&process, &format!("--probe @:handle {flags}"));
        let [left, blocked] = [JUMPS, BLOCKS].map(|command| process.ask(command));
        let later = linger(&mut recorder);
        recorder.signal(Signal::KILL);
        recorder.finish();
        run(&mut tracer("compact trace -o copy --overwrite")).exited(0);
        let copy = Trace::open("copy");
        assert!(seen_until(&only_call(&copy, &blocked)) >= end_of(&copy), "{flags}");
        assert!(seen_until(&only_call(&copy, &left)) < later, "{flags}");
    }
}

fn a_call_hangs_until_its_process_is_killed_or_its_class_is_switched_off() {
    for kills in [true, false] {
        let _ = fs::remove_dir_all("trace");
        let mut process = hangs();
        let mut recorder = attach(&process, "--probe @:handle");
        let blocked = process.ask(BLOCKS);
        linger(&mut recorder);
        let before = now();
        let (after, trace) = if kills {
            process.signal(Signal::KILL);
            process.finish();
            (now(), recorder.ends())
        } else {
            ctl("disable calls");
            let after = now();
            linger(&mut recorder);
            (after, recorder.stop())
        };
        let call = only_call(&trace, &blocked);
        assert!((before..after).contains(&seen_until(&call)), "{before} {after} {call:?}");
    }
}

fn a_call_from_before_the_trace_lasts_from_its_start() {
    let mut process = hangs();
    let [one, other, left] = [BLOCKS, BLOCKS, JUMPS].map(|command| process.ask(command));
    let mut recorder = attach(&process, "--probe @:handle");
    linger(&mut recorder);
    let released = process.ask("release");
    let lives = |facts: &Facts| fs::exists(format!("/proc/{}", facts["result"])).unwrap();
    wait_until("one returns", || !(lives(&one) && lives(&other)));
    let [returns, stays] = if lives(&one) { [other, one] } else { [one, other] };
    let trace = recorder.stop();

    let start = trace.rows("traces")[0].int("ts");
    let stuck = only_call(&trace, &stays);
    assert_eq!((stuck.int("ts"), seen_until(&stuck)), (start, end_of(&trace)));
    let returned = only_call(&trace, &returns);
    assert!(returned.int("ts") == start && !returned["end_task_id"].is_null(), "{returned:?}");
    // The thread's stack is taken as it resumes, on a kernel that allows that.
    let has_lasted = (released["from"]..end_of(&trace)).contains(&seen_until(&returned));
    assert!(has_lasted || !trace.has_feature("wait_stacks"), "{returned:?}");
    assert!(trace.of("calls", left["result"]).is_empty());
}

fn a_hang_fires_a_trigger_though_its_entry_is_held_back() {
    let mut process = hangs();
    let flags = "--probe @:handle --min-duration 5ms --flight 1500ms --trigger call:handle>100ms";
    let mut recorder = attach(&process, flags);
    let [_, blocked] = [JUMPS, BLOCKS].map(|command| process.ask(command));
    recorder.wait_for("an incident", || !members("incident").is_empty());
    recorder.stop_series();
    let incident = Trace::open("trace/incident-1");
    let triggers = incident.manifest["incident"]["triggers"].as_array().unwrap();
    assert!(triggers.iter().all(|it| it["tid"] == blocked["result"]), "{triggers:?}");
    assert_eq!(seen_until(&only_call(&incident, &blocked)), end_of(&incident));
}

fn a_span_that_an_error_left_does_not_hang() {
    let mut process = hangs();
    let mut recorder = attach(&process, "--span usdt:@:db:start,done");
    let [_, _, failed] = ["query 0", "query 0", "query 3"].map(|command| process.ask(command));
    let later = linger(&mut recorder);
    process.ask("query 1");
    linger(&mut recorder);
    let trace = recorder.stop();
    let mut spans = trace.of("calls", failed["result"]);
    spans.sort_by_key(|span| span.int("ts"));
    let [_, _, failed, stuck] = &spans[..] else { panic!("{spans:?}") };
    assert!(seen_until(failed) < later && failed["ended"] == "unknown", "{failed:?}");
    assert!(seen_until(stuck) == end_of(&trace) && stuck["ended"] == "cut", "{stuck:?}");
}

fn a_goroutine_hangs_unless_it_has_panicked() {
    let mut process = crate::go::start();
    let mut recorder = attach(&process, "--probe ./goroutines:main.hang --args 1");
    for command in ["hang 0", "hang 1"] {
        process.ask(command);
    }
    let later = linger(&mut recorder);
    let trace = recorder.stop();
    let mut calls = trace.rows("calls");
    calls.sort_by_key(|call| call["args"][0].as_i64());
    let [parked, panicked] = &calls[..] else { panic!("{calls:?}") };
    assert!(seen_until(parked) == end_of(&trace) && parked["ended"] == "cut", "{parked:?}");
    assert!(seen_until(panicked) < later && panicked["ended"] == "unknown", "{panicked:?}");
    let export = "export trace --format folded --time wall --within main.hang -o -";
    run(&mut tracer(export)).exited(1).says(&["goroutine", "--time cpu"]);
}

fn a_held_entry_is_paired_with_its_own_exit_on_another_thread() {
    const STEPS: i64 = 12;
    let mut process = hangs();
    let recorder = attach(&process, "--probe @:step --min-duration 30ms --args 1");
    process.ask(&format!("migrate {STEPS}"));
    let mut bounds = |n| ["began", "ended"].map(|it| process.ask(&format!("{it} {n}"))["result"]);
    let steps = Vec::from_iter((0..STEPS).map(&mut bounds));
    let mut calls = recorder.stop().rows("calls");
    calls.retain(|call| call["args"][0] != STEPS);
    for call in &calls {
        let [began, ended] = steps[call["args"][0].as_i64().expect("an entry") as usize];
        assert!(began <= call.int("ts") && call.end() <= ended, "{began} {ended} {call:?}");
        assert!(call["own_thread"] == false && call["task_id"] != call["end_task_id"], "{call:?}");
    }
    // The workload sleeps during these.
    for number in (2..STEPS).step_by(3) {
        assert_eq!(calls.iter().filter(|call| call["args"][0] == number).count(), 1, "{calls:?}");
    }
}

/// On a kernel that withholds the switches away from certain tasks, some of these end such a wait.
fn a_preempted_call_has_its_cpu_time() {
    let (mut process, mut rivals) = (hangs(), [hangs(), hangs()]);
    for rival in &mut rivals {
        rival.ask(SPINS);
    }
    let recorder = attach(&process, "--probe @:compute");
    process.ask("compute 1500");
    drop(rivals);
    let trace = recorder.stop();
    let mut gaps = trace.rows("gaps");
    gaps.retain(|gap| gap["class"] == "sched");
    let mut calls = trace.rows("calls");
    calls.retain(|call| {
        !gaps.iter().any(|gap| gap.int("ts") <= call.end() && call.int("ts") <= gap.end())
    });
    assert!(!calls.is_empty());
    for call in &calls {
        assert!(!call["cpu_dur"].is_null(), "{call:?}");
    }
    // The kernel's own account of the same time leaves out the probes and a hypervisor's share.
    let (ours, kernels) = (sum(&calls, "cpu_dur"), sum(&calls, "retval"));
    assert!(ours >= kernels * 95 / 100, "{ours} against {kernels}");
}
