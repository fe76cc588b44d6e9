//! `--counters`, with the events that need no PMU. `pmu` has the others.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::refusals::refused;
use crate::support::*;

tests! {
    page_faults_agree_with_getrusage,
    page_faults_are_counted_without_the_sched_class,
    each_run_has_a_row_for_each_event,
    a_thread_that_never_switches_is_counted_at_each_flush,
    counts_go_to_the_task_row_that_made_them,
    stretches_recorded_plus_lost_equal_stretches_made,
    a_named_pmu_counts,
    events_that_cannot_work_are_refused,
    the_list_of_events_is_true_and_needs_no_privilege,
    a_cpu_that_returns_is_counted_again,
    a_thread_moved_while_it_runs_is_not_charged_for_time_outside,
    throttled_sampling_is_a_few_gaps,
}

/// Returns a thread's rows for one event.
fn counts(trace: &Trace, tid: i64, event: &str) -> Vec<Row> {
    let mut rows = trace.of("counters", tid);
    rows.retain(|row| row["event"] == event);
    rows
}

fn gaps(trace: &Trace, class: &str) -> Vec<Row> {
    trace.rows("gaps").into_iter().filter(|gap| gap["class"] == class).collect()
}

/// Stops the recording, which must have missed no stretch.
fn whole(recorder: Recorder) -> Trace {
    let trace = recorder.stop();
    assert_eq!(gaps(&trace, "counters"), []);
    trace
}

fn asleep() -> Process {
    let puppet = Process::puppet();
    procfs::wait_asleep(puppet.pid());
    puppet
}

fn minor_faults(pid: i64) -> i64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.split(' ').nth(9).unwrap().parse().unwrap()
}

fn faults_agree(classes: &str) -> Trace {
    let (mut puppet, mut bystander) = (asleep(), asleep());
    for process in [&mut puppet, &mut bystander] {
        process.ask("stay");
        process.ask("touch 1");
    }
    let recorder = Recorder::attach(&puppet, &format!("--counters page-faults {classes}"));
    bystander.tell("touch 32");
    let faults = puppet.ask("touch 16")["faults"];
    bystander.facts();
    let trace = whole(recorder);
    assert!(faults >= 256, "{faults}");
    assert_eq!(sum(&counts(&trace, puppet.pid(), "page-faults"), "value"), faults);

    let report = run(&mut tracer("report trace --by counter --format json")).exited(0);
    let report: Value = serde_json::from_str(&report.stdout).unwrap();
    assert_eq!(report[0]["counters"]["page-faults"], faults);
    trace
}

fn page_faults_agree_with_getrusage() {
    faults_agree("");
}

fn page_faults_are_counted_without_the_sched_class() {
    assert_eq!(faults_agree("--classes counters").rows("runs"), []);
}

fn each_run_has_a_row_for_each_event() {
    let mut puppet = asleep();
    let recorder = Recorder::attach(&puppet, "--counters cs,task-clock --flush-interval 1h");
    puppet.ask("nap 50 200");
    procfs::wait_asleep(puppet.pid());
    let trace = whole(recorder);
    let places = |rows: &[Row]| -> Vec<_> {
        // Where a host's kernel withholds a switch, the stretch begins a moment after the run.
        let start = |row: &Row| in_guest().then(|| row.int("ts"));
        rows.iter().map(|row| (start(row), row.end(), row.int("cpu"), row.int("task_id"))).collect()
    };
    let runs = trace.of("runs", puppet.pid());
    for event in ["context-switches", "task-clock"] {
        let rows = counts(&trace, puppet.pid(), event);
        assert_eq!(places(&rows), places(&runs));
        assert!(rows.iter().all(|row| row["running_ratio"] == 1.0));
    }
    let switches = sum(&counts(&trace, puppet.pid(), "context-switches"), "value");
    assert_near("switches", switches, runs.len() as i64, scaled(20, 0), 0);
}

/// Ends the spinner before the trace is read, since an emulated machine crawls beside it.
fn stop_both(mut recorder: Recorder, spinner: Process) -> Trace {
    recorder.signal(Signal::INT);
    recorder.finish().exited(0);
    drop(spinner);
    Trace::complete("trace")
}

fn a_thread_that_never_switches_is_counted_at_each_flush() {
    let mut puppet = Process::puppet();
    let pid = puppet.pid();
    let options = "--classes sched,counters --counters cpu-clock --flush-interval 1s";
    let mut recorder = Recorder::attach(&puppet, options);
    puppet.tell("spin 100000");
    recorder.catch_up();
    let flushed = manifest("trace")["complete_until"].as_i64().unwrap();
    let trace = stop_both(recorder, puppet);
    let (runs, rows) = (trace.of("runs", pid), trace.of("counters", pid));
    for until in [flushed, i64::MAX] {
        let so_far = |rows: &[Row], column| sum(rows.iter().filter(|r| r.end() <= until), column);
        let (counted, ran) = (so_far(&rows, "value"), so_far(&runs, "dur"));
        assert!(ran > 0);
        assert_near("counted", counted, ran, scaled(5, 30), 0);
    }
}

fn counts_go_to_the_task_row_that_made_them() {
    let mut recorder = Recorder::start("--counters page-faults,cpu-clock -- @counted");
    let (pid, rounds) = (recorder.facts()["pid"], [(); 3].map(|()| recorder.facts()["faults"]));
    let trace = recorder.ends();
    assert_eq!(gaps(&trace, "counters"), []);
    let (tasks, runs) = (trace.thread(pid), trace.of("runs", pid));
    let tasks: Vec<_> =
        tasks.iter().filter(|task| task.int("since") >= runs[0].int("ts")).collect();
    assert_eq!(tasks.len(), 3, "the command, its new name and its exec: {tasks:?}");
    for (task, faults) in tasks.into_iter().zip(rounds) {
        let own = |mut rows: Vec<Row>| {
            rows.retain(|row| row["task_id"] == task["task_id"]);
            rows
        };
        // Loading and leaving a program fault too.
        let counted = sum(&own(counts(&trace, pid, "page-faults")), "value");
        assert!((faults..faults + 200).contains(&counted), "{counted}, not {faults}: {task:?}");
        let time = sum(&own(counts(&trace, pid, "cpu-clock")), "dur");
        assert_near("time", time, sum(&own(runs.clone()), "dur"), scaled(10, 0), 0);
    }
}

fn stretches_recorded_plus_lost_equal_stretches_made() {
    let mut puppet = Process::puppet();
    let pid = puppet.pid();
    puppet.ask("stay");
    puppet.ask("touch 1");
    puppet.ask("nap 1 1");
    procfs::wait_asleep(pid);
    let options = "--classes counters --counters cs,faults --buffer-size 16K";
    let mut recorder = Recorder::attach(&puppet, &format!("{options} --flush-interval 500ms"));
    let (switches, faults) = (procfs::switches(pid), minor_faults(pid));
    recorder.signal(Signal::STOP);
    procfs::wait_for_state(recorder.pid(), "T");
    while procfs::switches(pid) < switches + 500 {
        puppet.ask("nap 100 200");
    }
    let unseen = puppet.ask("touch 4");
    procfs::wait_asleep(pid);
    let faults = minor_faults(pid) - faults;
    recorder.signal(Signal::CONT);
    recorder.catch_up();
    puppet.ask("nap 5 200");
    procfs::wait_asleep(pid);
    let made = procfs::switches(pid) - switches;
    let trace = recorder.stop();

    let (rows, gaps) = (counts(&trace, pid, "context-switches"), gaps(&trace, "counters"));
    assert!(gaps.iter().all(|gap| gap["reason"] == "ring_full"), "{gaps:?}");
    let split_by_flush = rows.windows(2).filter(|pair| pair[0].end() == pair[1].int("ts")).count();
    assert_eq!((rows.len() - split_by_flush) as i64 + sum(&gaps, "lost"), made);
    assert!(rows.iter().all(|row| row.int("value") <= 1), "a count spans the gap");
    let counted = sum(&counts(&trace, pid, "page-faults"), "value");
    assert!(counted <= faults - unseen["faults"], "a count spans the gap");
    assert!(gaps.iter().any(|gap| gap.int("ts") <= unseen["from"] && unseen["to"] <= gap.end()));
}

fn a_named_pmu_counts() {
    if !Path::new("/sys/bus/event_source/devices/msr/events/tsc").exists() {
        skip("this machine has no msr PMU");
    }
    let mut puppet = asleep();
    let recorder = Recorder::attach(&puppet, "--counters msr/tsc/,msr/event=0,name=ticks/");
    let spun = puppet.ask("spin 100");
    let trace = whole(recorder);
    let total = |event| sum(&counts(&trace, puppet.pid(), event), "value");
    assert!(total("msr/tsc/") > spun["cpu"] / 2, "no such counter runs below 500 MHz");
    assert_near("ticks", total("ticks"), total("msr/tsc/"), 5, 0);
    refused(&mut tracer("record -o other -e msr/tsc/"), &["msr/tsc/", "--counters"]);
    refused(&mut tracer("record -o other --counters msr/tsc/u"), &["use msr/tsc/"]);
}

fn listed(list: &mut std::process::Command) -> Vec<Value> {
    serde_json::from_str(&run(list).exited(0).stdout).unwrap()
}

fn events_that_cannot_work_are_refused() {
    let refuses = |options: &str, phrases: &[&str]| {
        refused(&mut tracer(&format!("record -o trace {options}")), phrases);
    };
    refuses("--counters cpu-clock:u", &["cpu-clock:u", "all modes"]);
    let many: Vec<_> = (0..17).map(|n| format!("software/config=2,name=n{n}/")).collect();
    refuses(&format!("--counters {}", many.join(",")), &["at most 16"]);
    run(&mut tracer("record --counters cylces -- true")).exited(2).says(&["cylces", "cycles"]);

    let events = listed(&mut tracer("list events --format json"));
    if events.iter().any(|event| event["event"] == "cycles" && event["counts"] == false) {
        refuses("--counters faults,cycles", &["cannot count cycles", "no PMU"]);
        refuses("-e LLC-load-misses", &["cannot sample LLC-load-misses", "no PMU"]);
        refuses("--counters r01c2", &["cannot count r01c2", "no PMU"]);
        let fallback = run(&mut tracer("record -o trace -e cycles -- true")).exited(0);
        fallback.says(&["no PMU", "cpu-clock instead of cycles"]);
    }
}

fn the_list_of_events_is_true_and_needs_no_privilege() {
    let events = listed(&mut tracer("list events --format json"));
    let working = |ability: &str| {
        let events = events.iter().filter(|event| event[ability] == true);
        events.map(|event| event["event"].as_str().unwrap()).take(16).collect::<Vec<_>>().join(",")
    };
    assert!(working("counts").contains("page-faults") && working("samples").contains("cpu-clock"));
    record(&format!("--counters {} -e {} -- true", working("counts"), working("samples")));

    let unprivileged = listed(&mut confined("nobody", "list events --format json"));
    assert_eq!(unprivileged.len(), events.len());
    for (theirs, ours) in unprivileged.iter().zip(&events) {
        assert!(theirs["counts"].is_null() || theirs["counts"] == ours["counts"], "{theirs}");
    }
}

fn a_cpu_that_returns_is_counted_again() {
    need_guest();
    let mut puppet = asleep();
    let mut recorder = Recorder::attach(&puppet, "--counters faults --flush-interval 1s");
    puppet.ask("pin 1");
    let before = puppet.ask("touch 2");
    for state in ["0", "1"] {
        fs::write("/sys/devices/system/cpu/cpu1/online", state).unwrap();
        recorder.catch_up();
    }
    puppet.ask("pin 1");
    let after = puppet.ask("touch 4");
    let trace = recorder.stop();
    let mut rows = counts(&trace, puppet.pid(), "page-faults");
    rows.retain(|row| row["cpu"] == 1);
    assert_near("faults", sum(&rows, "value"), before["faults"] + after["faults"], 0, 20);
    let gaps = gaps(&trace, "counters");
    assert!(!gaps.is_empty() && gaps.iter().all(|gap| gap["cpu"] == 1), "{gaps:?}");
}

fn a_thread_moved_while_it_runs_is_not_charged_for_time_outside() {
    need_guest();
    let mut puppet = Process::puppet();
    let pid = puppet.pid();
    let group = tempfile::tempdir_in("/sys/fs/cgroup").unwrap().keep();
    let options = format!("--cgroup {} --counters cpu-clock", group.display());
    let mut recorder =
        Recorder::start(&format!("{options} --classes sched,counters --flush-interval 1s"));
    puppet.tell("spin 100000");
    for to in [&group, Path::new("/sys/fs/cgroup")] {
        fs::write(to.join("cgroup.procs"), pid.to_string()).unwrap();
        for _ in 0..if to == group { 2 } else { 1 } {
            recorder.catch_up();
        }
    }
    let trace = stop_both(recorder, puppet);
    fs::remove_dir(group).unwrap();
    let (runs, rows) = (trace.of("runs", pid), trace.of("counters", pid));
    let inside = runs[0].int("ts")..=runs.last().unwrap().end();
    assert!(rows.iter().all(|row| inside.contains(&row.int("ts")) && inside.contains(&row.end())));
    let (counted, missed) = (sum(&rows, "dur"), sum(&gaps(&trace, "counters"), "dur"));
    assert!(counted > 0 && counted + missed >= sum(&runs, "dur") * 95 / 100, "{counted} {missed}");
}

fn throttled_sampling_is_a_few_gaps() {
    need_guest();
    const LIMIT: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
    let (mut puppet, usual) = (asleep(), fs::read(LIMIT).unwrap());
    let recorder = Recorder::attach(&puppet, "-e cpu-clock -F 2000 --flush-interval 1h");
    fs::write(LIMIT, "1").unwrap();
    let spun = puppet.ask("spin 1000");
    let trace = recorder.stop();
    fs::write(LIMIT, usual).unwrap();
    let gaps = gaps(&trace, "samples");
    assert!(gaps.iter().all(|gap| gap["reason"] == "rate_limited" && gap["lost"].is_null()));
    assert!(sum(&trace.of("samples", puppet.pid()), "cpu_dur") < spun["cpu"] * 3 / 4);
    assert!(sum(&gaps, "dur") > spun["cpu"] * 3 / 4 && gaps.len() < 30, "{gaps:?}");
}
