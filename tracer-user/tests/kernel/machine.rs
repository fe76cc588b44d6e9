//! What touches the whole machine, and so runs only in a guest.

use std::fs;

use crate::support::*;

tests! {
    all_includes_every_thread_and_the_kernels_own,
    a_cpu_that_is_offline_at_the_start_is_recorded,
    a_cpu_that_goes_and_returns_is_recorded,
    nothing_runs_on_a_cpu_that_is_offline,
}

fn all_includes_every_thread_and_the_kernels_own() {
    need_guest();
    let mut throughout = procfs::pids();
    let trace = record("-a -- @block page_fault");
    let after = procfs::pids();
    throughout.retain(|pid| after.contains(pid));
    trace.assert_whole();

    let traced = trace.traced_pids();
    for pid in throughout {
        assert!(traced.contains(&pid), "{pid} is missing");
        let by_kthreadd = pid == 2 || procfs::number(pid, "PPid") == 2;
        assert_eq!(trace.thread(pid)[0]["kernel_thread"], by_kthreadd, "{pid}");
    }
    assert!(
        trace.rows("runs").iter().any(|run| trace.task(run, "task_id")["kernel_thread"] == true)
    );
    assert!(!traced.contains(&0), "idle has no runs");
    assert!(trace.tasks.iter().all(|task| task["comm"] != "[outside]"));
}

const ONLINE: &str = "/sys/devices/system/cpu/cpu1/online";

/// CPU 1 is offline until this is dropped.
struct Offline;

impl Offline {
    fn new() -> Self {
        fs::write(ONLINE, "0").unwrap();
        Self
    }
}

impl Drop for Offline {
    fn drop(&mut self) {
        fs::write(ONLINE, "1").unwrap();
    }
}

fn assert_cpu_1_is_recorded(mut recorder: Recorder, mut puppet: Process) {
    puppet.ask("pin 1");
    recorder.catch_up();
    let spun = puppet.ask("spin 500");
    let napped = puppet.ask("nap 5 20000");
    let trace = recorder.stop();
    let gaps = trace.rows("gaps");
    // A CPU has no perf events for a moment after it returns.
    assert!(
        gaps.iter().all(|gap| gap["class"] == "samples" || gap["class"] == "mappings"),
        "{gaps:?}"
    );
    let rows = [trace.of("runs", puppet.pid()), trace.of("waits", puppet.pid())].concat();
    let first = rows.iter().map(|row| row.int("ts")).min().unwrap();
    assert_eq!(sum(&rows, "dur"), rows.iter().map(Row::end).max().unwrap() - first);
    for (table, facts) in [("samples", spun), ("runs", napped)] {
        let mut rows = trace.of(table, puppet.pid());
        rows.retain(|row| row.during(&facts));
        assert!(rows.len() >= 3 && rows.iter().all(|row| row["cpu"] == 1), "{table}: {rows:?}");
    }
}

fn a_cpu_that_is_offline_at_the_start_is_recorded() {
    need_guest();
    let puppet = Process::puppet();
    let offline = Offline::new();
    let recorder = Recorder::attach(&puppet, "-e cpu-clock --flush-interval 500ms");
    drop(offline);
    assert_cpu_1_is_recorded(recorder, puppet);
}

fn a_cpu_that_goes_and_returns_is_recorded() {
    need_guest();
    let mut puppet = Process::puppet();
    let mut recorder = Recorder::attach(&puppet, "-e cpu-clock --flush-interval 500ms");
    puppet.ask("pin 1");
    let offline = Offline::new();
    recorder.catch_up();
    drop(offline);
    drop(Offline::new());
    assert_cpu_1_is_recorded(recorder, puppet);
}

/// Tracepoints need `cpu_online()`, so a dying CPU's last switch is never delivered.
fn nothing_runs_on_a_cpu_that_is_offline() {
    need_guest();
    let recorder = Recorder::start("-a --classes sched --flush-interval 1h");
    let offline = Offline::new();
    let since = now();
    let trace = recorder.stop();
    drop(offline);
    let runs = trace.rows("runs");
    assert!(runs.iter().any(|run| run["cpu"] == 1));
    assert_eq!(runs.iter().find(|run| run["cpu"] == 1 && run.end() > since), None);
}
