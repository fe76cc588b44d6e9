//! Runs and waits, against the scheduler's own accounts.

use std::fs;

use crate::support::*;

tests! {
    #[alone] competing_threads_match_schedstat,
    #[alone] preemption_is_not_a_sleep,
    a_sleeper_has_one_cut_wait,
    a_spinner_is_covered_by_runs,
    a_stopped_process_waits_as_stopped,
    futex_is_a_reason,
    sleep_is_a_reason,
    poll_is_a_reason,
    io_is_a_reason,
    child_is_a_reason,
    page_fault_is_a_reason,
    invariants_hold_on_a_parallel_build,
}

fn competing_threads_match_schedstat() {
    let (mut workload, _) = Process::workload("compete", &["3", "300"]);
    let pid = workload.pid();
    procfs::wait_asleep(pid);
    let recorder = Recorder::attach(&workload, "");
    let threads = procfs::tids(pid).into_iter().filter(|&tid| tid != pid);
    let before: Vec<_> = threads.map(|tid| (tid, procfs::schedstat(tid))).collect();
    let stolen_before = procfs::stolen();
    workload.ask("go");
    procfs::wait_asleep(pid);
    let stolen = procfs::stolen() - stolen_before;
    let trace = recorder.stop();

    trace.assert_whole();
    assert_eq!(before.len(), 3);
    // An emulated CPU can be paused between the scheduler's reading of the clock and ours.
    let percent = scaled(3, 20);
    for (tid, before) in before {
        let after = procfs::schedstat(tid);
        let [cpu, runq, count] = std::array::from_fn(|i| after[i] - before[i]);
        let (runs, waits) = (trace.of("runs", tid), trace.of("waits", tid));
        let switches = runs.iter().filter(|run| run.switched_out()).count();
        assert_near("runs", switches as i64, count, 0, 1);
        let on_cpu = sum(&runs, "dur");
        assert_near("CPU time", on_cpu, on_cpu.clamp(cpu, cpu + stolen), percent, 0);
        let runnable = sum(&waits, "runq_dur") + sum(&waits, "throttled_dur");
        assert_near("run-queue time", runnable, runq, percent, 0);
        let after_a_rival = |wait: &Row| {
            !wait["prev_task_id"].is_null() && trace.task(wait, "prev_task_id")["tid"] != tid
        };
        assert!(waits.iter().any(after_a_rival));
    }
}

fn preemption_is_not_a_sleep() {
    let count = scaled(500, 100);
    let (mut workload, _) = Process::workload("preempt", &[&count.to_string()]);
    let recorder = Recorder::attach(&workload, "");
    let facts = workload.ask("go");
    let trace = recorder.stop();
    let mut waits = trace.of("waits", workload.pid());
    waits.retain(|wait| wait.during(&facts));

    let (preempted, blocked): (Vec<_>, _) = waits.iter().partition(|w| w["state"] == "preempted");
    assert_eq!(blocked.len() as i64, facts["blocks"], "{blocked:?}");
    assert!(preempted.len() as i64 >= count, "{}", preempted.len());
    for wait in preempted {
        assert!(wait["reason"].is_null() && wait["wake_source"].is_null(), "{wait:?}");
        assert_eq!(sum([wait], "runq_dur") + sum([wait], "throttled_dur"), wait.int("dur"));
    }
}

/// Records for a few flushes. Returns two times between which the recording was live.
fn watch(puppet: &Process) -> (Trace, i64, i64) {
    let mut recorder = Recorder::attach(puppet, "--flush-interval 100ms");
    let from = now();
    recorder.catch_up();
    recorder.catch_up();
    let to = now();
    (recorder.stop(), from, to)
}

fn a_sleeper_has_one_cut_wait() {
    let puppet = Process::puppet();
    procfs::wait_asleep(puppet.pid());
    let (trace, from, to) = watch(&puppet);
    assert_eq!(trace.of("runs", puppet.pid()), []);
    let waits = trace.of("waits", puppet.pid());
    let [wait] = &waits[..] else { panic!("{waits:?}") };
    assert!(wait["cut"] == true && wait["state"] == "sleeping", "{wait:?}");
    assert!(wait["wake_source"].is_null() && wait["cpu"].is_null(), "{wait:?}");
    assert!(wait.int("ts") <= from && wait.end() >= to, "{wait:?} against {from}..{to}");
}

fn a_spinner_is_covered_by_runs() {
    let mut puppet = Process::puppet();
    let pid = puppet.pid();
    let idle = procfs::schedstat(pid)[0];
    puppet.tell("spin 1000000");
    wait_until("it spins", || procfs::schedstat(pid)[0] > idle + 50 * MS);
    let (trace, from, to) = watch(&puppet);
    trace.assert_whole();
    let (runs, waits) = (trace.of("runs", pid), trace.of("waits", pid));
    assert!(!runs.is_empty());
    assert!(waits.iter().all(|wait| wait["state"] == "preempted"), "{waits:?}");
    assert!(runs.iter().chain(&waits).any(|row| row.int("ts") <= from));
    assert!(runs.iter().chain(&waits).any(|row| row.end() >= to));
}

fn a_stopped_process_waits_as_stopped() {
    let mut puppet = Process::puppet();
    let recorder = Recorder::attach(&puppet, "");
    puppet.signal(Signal::STOP);
    procfs::wait_for_state(puppet.pid(), "T");
    let time = now();
    puppet.signal(Signal::CONT);
    puppet.ask("nap 0");
    let waits = recorder.stop().of("waits", puppet.pid());
    let wait = waits.iter().find(|wait| wait.end() > time).unwrap();
    assert_eq!(wait["state"], "stopped");
}

fn blocks_for(reason: &str, syscall: Option<&str>, state: &str) {
    let output = run(&mut tracer(&format!("record -o trace -- @block {reason}"))).exited(0);
    let facts = Facts::parse(&output.stdout);
    let mut waits = Trace::complete("trace").of("waits", facts["pid"]);
    waits.retain(|wait| wait.during(&facts) && wait["state"] != "preempted");
    assert!(!waits.is_empty());
    for wait in &waits {
        let found = (wait["reason"].as_str(), wait["syscall"].as_str(), wait["state"].as_str());
        assert_eq!(found, (Some(reason), syscall, Some(state)), "{wait:?}");
        assert!(wait["cut"] == false && wait.end() <= facts["to"], "{wait:?}");
    }
}

fn futex_is_a_reason() {
    blocks_for("futex", Some("futex"), "sleeping");
}

fn sleep_is_a_reason() {
    blocks_for("sleep", Some("nanosleep"), "sleeping");
}

fn poll_is_a_reason() {
    blocks_for("poll", Some("ppoll"), "sleeping");
}

fn io_is_a_reason() {
    blocks_for("io", Some("recvfrom"), "sleeping");
}

fn child_is_a_reason() {
    blocks_for("child", Some("wait4"), "sleeping");
}

fn page_fault_is_a_reason() {
    blocks_for("page_fault", None, "uninterruptible");
}

fn invariants_hold_on_a_parallel_build() {
    need_program("make");
    need_program("cc");
    let objects: Vec<_> = (0..16).map(|n| format!("unit{n}.o")).collect();
    for n in 0..objects.len() {
        let source = format!("#include <stdio.h>\nint f{n}(void) {{ return puts(\"{n}\"); }}\n");
        fs::write(format!("unit{n}.c"), source).unwrap();
    }
    let rules =
        format!("CFLAGS = -O2 -fPIC\nlib.so: {}\n\tcc -shared -o $@ $^\n", objects.join(" "));
    fs::write("Makefile", rules).unwrap();

    let trace = record("--flush-interval 100ms -- make -j8");
    trace.assert_whole();
    let execs = trace.rows("execs");
    let drivers = execs.iter().filter(|exec| exec["argv"][0] == "cc");
    assert_eq!(drivers.count(), objects.len() + 1);
    let exits = trace.rows("exits");
    assert_eq!(exits.len(), trace.rows("forks").len() + 1);
    assert!(exits.iter().all(|exit| exit["code"] == 0));
}
