//! Every way in which a call can end, and what is measured of it.

use crate::support::*;

tests! {
    recursion_tail_calls_cold_returns_longjmp_and_coroutines,
    a_seccomp_filter_is_unharmed,
    arguments_cpu_time_and_counters_are_the_calls_own,
    short_calls_are_left_out_and_counted,
    uretprobe_is_taken_on_request,
    an_expensive_probe_is_named_with_its_cost,
    a_probe_over_the_rate_is_detached,
}

fn start(flags: &str) -> (Process, Recorder) {
    let process = Process::workload("calls", &[]).0;
    let recorder = Recorder::attach(&process, &flags.replace('@', &workload("calls")));
    (process, recorder)
}

/// The calls that began while a command ran, as in `1 f_landing return 102`.
fn outline(calls: &[Row], facts: &Facts) -> Vec<String> {
    calls.iter().filter(|call| call.during(facts)).map(Row::outline).collect()
}

fn recursion_tail_calls_cold_returns_longjmp_and_coroutines() {
    let (mut process, recorder) = start("--probe @:f_*");
    let commands = ["deep 1000", "jump 1", "returns -5", "returns 0", "returns 5", "maybe 0"];
    let [deep, jump, cold, zero, one, stays] = commands.map(|command| process.ask(command));
    let [leaves, thrown, switched] =
        ["maybe 1", "longjmp 2", "coroutine 3"].map(|c| process.ask(c));
    let calls = recorder.stop().of("calls", process.pid());

    let levels = (0..=1000).map(|depth| format!("{depth} f_deep return {}", 1000 - depth));
    assert_eq!(outline(&calls, &deep), levels.collect::<Vec<_>>());
    assert_eq!(outline(&calls, &jump), ["0 f_jumper tail_call null", "0 f_landing return 102"]);
    for (facts, result) in [(cold, -1), (zero, 0), (one, 1)] {
        assert_eq!(outline(&calls, &facts), [format!("0 f_returns return {result}")]);
    }
    assert_eq!(outline(&calls, &stays), ["0 f_maybe return 0"]);
    assert_eq!(outline(&calls, &leaves), ["0 f_maybe tail_call null", "0 f_landing return 101"]);

    let thrown = outline(&calls, &thrown);
    let unwound = [1, 2, 3].map(|depth| format!("{depth} f_thrower unwound null"));
    assert!(thrown[0] == "0 f_catcher return 8" && thrown[1..4] == unwound, "{thrown:?}");
    assert!(thrown.len() == 5 && thrown[4].ends_with(" f_afterwards return 7"), "{thrown:?}");
    // Only there does the stack show that the calls above it are over.
    assert!(thrown[4].starts_with("1 ") || cfg!(target_arch = "aarch64"), "{thrown:?}");

    // The last call of the coroutine is never resumed, and nothing says that it is over.
    let switched: Vec<_> = calls.iter().filter(|call| call.during(&switched)).collect();
    let ended = |function: &str| -> Vec<_> {
        let own = switched.iter().filter(|call| call["function"] == function);
        own.map(|call| call["ended"].as_str().unwrap()).collect()
    };
    assert_eq!(ended("f_resumer"), ["return"; 4]);
    assert_eq!(ended("f_yielder"), ["return", "return", "return", "unknown"]);
    assert!(switched.iter().all(|call| call["cpu_dur"].is_null()), "{switched:?}");
}

fn a_seccomp_filter_is_unharmed() {
    let (mut process, recorder) = start("--probe @:f_deep");
    process.ask("confine");
    assert_eq!(process.ask("deep 10")["result"], 10);
    let calls = recorder.stop().rows("calls");
    assert!(calls.len() == 11 && calls.iter().all(|call| call["ended"] == "return"), "{calls:?}");
    process.close_input();
    process.finish().exited(0);
}

fn arguments_cpu_time_and_counters_are_the_calls_own() {
    let flags = "--probe @:many --probe @:work --probe @:touch --args 10 --counters page-faults";
    let (mut process, recorder) = start(&format!("{flags} --flush-interval 50ms"));
    let [many, worked, _, touched] =
        ["many 1", "work 200", "touch 10", "touch 500"].map(|command| process.ask(command));
    let trace = recorder.stop();
    let calls = trace.of("calls", process.pid());
    assert_eq!(calls.len(), 4);

    assert_eq!(calls[0]["args"], serde_json::json!([1, -2, 3, 4, 5, 6, 7, 8, -9, 1i64 << 60]));
    assert_eq!(calls[0]["retval"], many["result"]);
    // A hypervisor's share of a run is no CPU time to the kernel, but is to us.
    let (dur, cpu_dur) = (calls[1].int("dur"), calls[1].int("cpu_dur"));
    assert!(cpu_dur >= worked["result"] * 95 / 100 && dur - cpu_dur >= 190 * MS, "{:?}", calls[1]);
    let runs = trace.of("runs", process.pid()).into_iter();
    let within =
        runs.map(|run| run.end().min(calls[1].end()) - run.int("ts").max(calls[1].int("ts")));
    assert_near("CPU time", cpu_dur, within.filter(|&dur| dur > 0).sum(), 1, 0);

    let counts = trace.rows("call_counters");
    let count = counts.iter().find(|count| count["call_id"] == calls[3]["call_id"]).unwrap();
    assert!(counts.len() == 4 && count["event"] == "page-faults", "{counts:?}");
    assert!(touched["result"] >= 500);
    assert_near("page faults", count.int("value"), touched["result"], 0, 2);
}

fn short_calls_are_left_out_and_counted() {
    let (mut process, mut recorder) =
        start("--probe @:batch --probe @:work --probe @:stuck --min-duration 250ms --args 1");
    let count = scaled(100, 20);
    process.ask(&format!("batch {count}"));
    process.ask("work 0");
    process.ask("stuck");
    recorder.signal(Signal::INT);
    let said = recorder.finish().exited(0).says(&[&format!("left out {} calls", count + 1)]).stderr;
    assert!(!said.contains("lost "), "{said}");

    let trace = Trace::complete("trace");
    let calls = trace.of("calls", process.pid());
    let seen: Vec<_> =
        calls.iter().map(|call| (call["function"].clone(), call.int("depth"))).collect();
    assert_eq!(seen, [("batch".into(), 0), ("work".into(), 1), ("stuck".into(), 0)]);
    assert!(calls[0]["args"][0] == count && calls[0].int("dur") >= 300 * MS, "{calls:?}");
    assert_eq!(calls[2]["ended"], "cut");
    let mut gaps = trace.rows("gaps");
    gaps.retain(|gap| gap["class"] == "calls");
    assert!(gaps.iter().all(|gap| gap["reason"] == "filtered"), "{gaps:?}");
    assert_eq!(sum(&gaps, "lost"), 2 * (count + 1));
}

fn uretprobe_is_taken_on_request() {
    let (mut process, recorder) =
        start("--probe @:f_deep --probe @:f_jumper --probe @:f_landing --uretprobe");
    let [jump, deep] = ["jump 1", "deep 70"].map(|command| process.ask(command));
    if !keeps_to_scope() {
        Process::workload("calls", &[]).0.ask("jump 1");
        wait_until("the warning", || recorder.stderr().contains("replaces its return addresses"));
    }
    let calls = recorder.stop().of("calls", process.pid());
    assert_eq!(outline(&calls, &jump), ["0 f_jumper return 102", "1 f_landing return 102"]);
    // The kernel follows no more than 64 at once.
    let level = |depth| match depth {
        ..64 => format!("{depth} f_deep return {}", 70 - depth),
        _ => format!("{depth} f_deep unknown null"),
    };
    assert_eq!(outline(&calls, &deep), (0..=70).map(level).collect::<Vec<_>>());
}

fn an_expensive_probe_is_named_with_its_cost() {
    let (mut process, recorder) = start("--probe @:f_landing --probe @:f_deep --min-duration 1s");
    process.ask("deep 1");
    wait_until("the warning", || {
        process.ask("repeat 5000");
        recorder.stderr().contains("of a CPU")
    });
    let said = recorder.stderr();
    assert!(said.contains("probing f_landing slows") && said.contains("--max-call-rate"), "{said}");
    assert!(!said.contains("f_deep"), "{said}");
}

fn a_probe_over_the_rate_is_detached() {
    let code = Process::workload("calls", &[]).0.ask("code")["result"];
    let (mut process, recorder) = start("--probe @:f_landing --probe @:f_deep --max-call-rate 100");
    assert_ne!(process.ask("code")["result"], code);
    wait_until("the breakpoint is gone", || {
        process.ask("repeat 500");
        process.ask("code")["result"] == code
    });
    let [jump, deep] = ["jump 1", "deep 1"].map(|command| process.ask(command));
    wait_until("the warning", || recorder.stderr().contains("detached f_landing"));
    let trace = recorder.stop();

    let calls = trace.of("calls", process.pid());
    assert!(outline(&calls, &jump).is_empty());
    assert_eq!(outline(&calls, &deep), ["0 f_deep return 1", "1 f_deep return 0"]);
    let gaps = trace.rows("gaps");
    let limited = |gap: &&Row| gap["class"] == "calls" && gap["reason"] == "rate_limited";
    let since = gaps.iter().filter(limited).map(|gap| gap.int("ts")).min().unwrap();
    assert!(gaps.iter().filter(limited).any(|gap| gap.end() > deep["to"]));
    assert!(calls.iter().all(|call| call["function"] == "f_deep" || call.int("ts") <= since));
    assert!(trace.rows("marks")[0]["text"].as_str().unwrap().contains("f_landing"));
}
