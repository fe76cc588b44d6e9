//! Overflow, forced with a small ring and a stopped recorder.

use crate::support::*;

tests! {
    calls_recorded_plus_lost_equal_calls_made,
    switches_recorded_plus_lost_equal_switches_made,
    lifecycle_records_are_the_last_to_go,
    every_report_warns_of_loss,
}

fn while_stopped<T>(recorder: &mut Recorder, work: impl FnOnce() -> T) -> T {
    recorder.signal(Signal::STOP);
    procfs::wait_for_state(recorder.pid(), "T");
    let result = work();
    recorder.signal(Signal::CONT);
    recorder.catch_up();
    result
}

fn small_ring(puppet: &Process, options: &str) -> Recorder {
    procfs::wait_asleep(puppet.pid());
    Recorder::attach(puppet, &format!("--buffer-size 16K --flush-interval 100ms {options}"))
}

fn gaps(trace: &Trace, class: &str) -> Vec<Row> {
    let mut gaps = trace.rows("gaps");
    assert_eq!(trace.manifest["cost"]["lost"], sum(&gaps, "lost"));
    gaps.retain(|gap| gap["class"] == class);
    assert!(!gaps.is_empty() && gaps.iter().all(|gap| gap["reason"] == "ring_full"), "{gaps:?}");
    gaps
}

fn calls_recorded_plus_lost_equal_calls_made() {
    let mut puppet = Process::puppet();
    let probe = format!("--classes calls --probe {}:triple", workload("puppet"));
    let mut recorder = small_ring(&puppet, &probe);
    while_stopped(&mut recorder, || puppet.ask("call 3000"));
    let after = puppet.ask("call 10");
    let trace = recorder.stop();

    let calls = trace.rows("calls");
    let (whole, halves): (Vec<_>, Vec<_>) =
        calls.iter().partition(|call| call["ended"] == "return");
    assert!(
        halves.iter().all(|call| call["ended"] == "cut" && call["dur"].is_null()),
        "{halves:?}"
    );
    let recorded = (2 * whole.len() + halves.len()) as i64;
    assert_eq!(recorded + sum(&gaps(&trace, "calls"), "lost"), 2 * 3010);
    assert_eq!(whole.iter().filter(|call| call.during(&after)).count(), 10);
}

fn switches_recorded_plus_lost_equal_switches_made() {
    let (mut puppet, sleeper) = (Process::puppet(), Process::puppet());
    let pid = puppet.pid();
    puppet.ask("stay");
    procfs::wait_asleep(sleeper.pid());
    let mut recorder = small_ring(&puppet, &format!("--classes sched -p {}", sleeper.pid()));
    let before = procfs::switches(pid);
    while_stopped(&mut recorder, || {
        while procfs::switches(pid) < before + 1000 {
            puppet.ask("nap 200 200");
        }
        procfs::wait_asleep(pid);
    });
    let after = puppet.ask("nap 5 5000");
    procfs::wait_asleep(pid);
    let produced = 2 * (procfs::switches(pid) - before);
    let trace = recorder.stop();

    // The puppet is the only thread in scope that runs, so each record is its switch in or out.
    let (runs, waits) = (trace.of("runs", pid), trace.of("waits", pid));
    let ins = waits.iter().filter(|wait| !wait["cpu"].is_null()).count();
    let outs = runs.iter().filter(|run| run.switched_out()).count();
    let gaps = gaps(&trace, "sched");
    assert_eq!(
        (ins + outs) as i64 + sum(&gaps, "lost"),
        produced,
        "{ins} in, {outs} out, {gaps:?}"
    );

    for (gap, row) in
        gaps.iter().flat_map(|gap| runs.iter().chain(&waits).map(move |row| (gap, row)))
    {
        assert!(row.end() <= gap.int("ts") || row.int("ts") >= gap.end(), "{row:?} is in {gap:?}");
    }
    assert!(waits.iter().any(|wait| wait.during(&after) && wait["cut"] == false));
    assert_eq!(trace.of("waits", sleeper.pid()).len(), 1, "the gap cut a thread it did not touch");
}

fn lifecycle_records_are_the_last_to_go() {
    let mut puppet = Process::puppet();
    puppet.ask("stay");
    let mut recorder = small_ring(&puppet, "--classes sched");
    let child = while_stopped(&mut recorder, || {
        puppet.ask("pingpong 1000");
        puppet.ask("fork 3")["result"]
    });
    let trace = recorder.stop();
    gaps(&trace, "sched");
    assert!(trace.rows("gaps").iter().all(|gap| gap["class"] != "lifecycle"));
    assert_eq!((trace.rows("forks").len(), trace.rows("exits").len()), (4, 4));
    assert_eq!(trace.of("exits", child)[0]["code"], 7);
}

fn every_report_warns_of_loss() {
    let mut puppet = Process::puppet();
    let mut recorder = small_ring(&puppet, "");
    while_stopped(&mut recorder, || puppet.ask("pingpong 2000"));
    recorder.signal(Signal::INT);
    recorder.finish().exited(0).says(&["lost", "--buffer-size"]);
    gaps(&Trace::complete("trace"), "sched");
    run(&mut tracer("report trace")).exited(0).says(&["lost"]);
    for view in ["process", "thread", "tree", "function", "call", "reason", "wait"] {
        run(&mut tracer(&format!("report trace --format json --by {view}")))
            .exited(0)
            .says(&["lost"]);
    }
}
