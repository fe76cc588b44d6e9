//! What leads the bare report of `-a`.

use std::process::Command;

use crate::support::*;

tests!(a_deadlock_and_a_stop_lead_and_only_the_recorder_is_left_out);

fn a_deadlock_and_a_stop_lead_and_only_the_recorder_is_left_out() {
    std::fs::copy(workload("puppet"), "tracer").unwrap();
    let mut namesake = Process::spawn(&mut Command::new("./tracer"));
    namesake.facts();
    let (deadlocked, _) = Process::workload("waiter", &["deadlock"]);
    let (stopped, _idle) = (Process::puppet(), Process::puppet());
    procfs::wait_asleep(deadlocked.pid());
    stopped.signal(Signal::STOP);
    procfs::wait_for_state(stopped.pid(), "T");
    let recorder = Recorder::start("-a");
    let own = recorder.pid();
    namesake.ask("spin 200");
    let trace = recorder.stop();

    let summary = json("report trace");
    let [first, second] = [0, 1].map(|row| &summary["blocked"][row]);
    assert!(first["pid"] == deadlocked.pid() && first["threads"] == 2, "{summary:#}");
    assert_eq!(first["where"], "pthread_mutex_lock < take_second_lock < contend");
    assert!(second["pid"] == stopped.pid() && second["reason"] == "stopped", "{summary:#}");
    let rows = |key: &str| summary[key].as_array().unwrap().iter();
    assert!(rows("cpu").any(|row| row["pid"] == namesake.pid()), "{summary:#}");
    assert!(rows("cpu").chain(rows("blocked")).all(|row| row["pid"] != own), "{summary:#}");
    let mut runs = trace.rows("runs");
    runs.retain(|run| trace.task(run, "task_id")["pid"] == own);
    assert_eq!(summary["trace"]["recorder_cpu_dur"], sum(&runs, "dur"));

    let screen = run(&mut tracer("report trace")).exited(0).stdout;
    let heading = screen.lines().find(|line| line.starts_with("WHO ")).unwrap();
    assert!(heading.starts_with("WHO WAS BLOCKED"), "{screen}");
}
