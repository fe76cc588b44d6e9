//! The options of `tracer record`, and what it writes about itself.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::support::*;

tests! {
    the_default_output_is_named_by_date_and_found_by_readers,
    an_odd_output_path_works,
    overwrite_replaces_a_trace,
    duration_ends_the_recording,
    each_signal_ends_the_recording,
    classes_choose_the_tables,
    labels_and_the_host_are_kept,
    no_argv_leaves_no_argument_anywhere,
    quiet_prints_nothing,
    the_summary_says_what_to_try_next,
    a_terminal_gets_a_status_line,
    a_live_trace_reads_and_its_files_never_change,
}

fn the_default_output_is_named_by_date_and_found_by_readers() {
    run(&mut tracer("record -- @spawn child 0")).exited(0);
    let name = fs::read_dir(".").unwrap().next().unwrap().unwrap().file_name();
    let shape = name.to_str().unwrap().replace(|c: char| c.is_ascii_digit(), "9");
    assert_eq!(shape, "trace-99999999-999999");
    Trace::complete(name);
    assert!(run(&mut tracer("report")).exited(0).stdout.contains("spawn"));
}

fn an_odd_output_path_works() {
    fs::create_dir("a b=c").unwrap();
    run(tracer("record -o").arg("a b=c/").args(["--", "true"])).exited(0);
    Trace::complete("a b=c/").read_every_table();
}

fn overwrite_replaces_a_trace() {
    let old = record("-- @spawn many 2");
    let new = record("--overwrite -- @spawn child 0");
    assert_ne!(old.manifest["trace_id"], new.manifest["trace_id"]);
    new.read_every_table();
    assert_eq!(new.rows("execs").len(), 1);
}

fn duration_ends_the_recording() {
    let puppet = Process::puppet();
    for (text, dur) in [("300ms", 300 * MS), ("1", 1000 * MS)] {
        let trace = record(&format!("--overwrite -p {} -d {text}", puppet.pid()));
        let end = trace.manifest["complete_until"].as_i64().unwrap();
        assert!(end - trace.rows("traces")[0].int("ts") >= dur);
    }
}

fn each_signal_ends_the_recording() {
    let mut puppet = Process::puppet();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let recorder = Recorder::attach(&puppet, "");
        let child = puppet.ask("fork 1")["result"];
        recorder.signal(signal);
        assert_eq!(recorder.ends().of("exits", child).len(), 1);
        fs::remove_dir_all("trace").unwrap();
    }
}

fn classes_choose_the_tables() {
    let mut puppet = Process::puppet();
    for (classes, sched, samples) in
        [("sched", true, false), ("samples", false, true), ("sched,samples", true, true)]
    {
        let recorder = Recorder::attach(&puppet, &format!("--classes {classes}"));
        puppet.ask("spin 200");
        puppet.ask("fork 1");
        let trace = recorder.stop();
        let filled =
            ["runs", "waits", "samples", "forks", "exits"].map(|t| !trace.rows(t).is_empty());
        assert_eq!(filled, [sched, sched, samples, true, true], "{classes}");
        fs::remove_dir_all("trace").unwrap();
    }
}

fn labels_and_the_host_are_kept() {
    let wall = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as i64;
    let (from, wall_from) = (now(), wall());
    let trace = record("--label env=prod --label query=a=b -- true");
    let (to, wall_to) = (now(), wall());
    let traces = trace.rows("traces");
    let [row] = &traces[..] else { panic!("{traces:?}") };
    assert_eq!(row["labels"], json!({"env": "prod", "query": "a=b"}));
    for (column, file) in
        [("host", "hostname"), ("kernel", "osrelease"), ("boot_id", "random/boot_id")]
    {
        assert_eq!(
            row[column],
            fs::read_to_string(format!("/proc/sys/kernel/{file}")).unwrap().trim()
        );
    }
    assert_eq!(row["arch"], std::env::consts::ARCH);
    assert_eq!(row["cpus"], procfs::online_cpus());
    assert!((from..to).contains(&row.int("ts")));
    let clock = &trace.rows("clocks")[0];
    assert!((from..to).contains(&clock.int("ts")));
    assert!((wall_from..wall_to).contains(&clock.int("realtime")));
    assert_eq!(trace.manifest["format_version"], 1);
}

fn no_argv_leaves_no_argument_anywhere() {
    let trace = record("--no-argv -- @spawn child 0 hunter2");
    let exec = &trace.rows("execs")[0];
    assert!(exec["argv"].is_null() && exec["filename"] == workload("spawn"), "{exec:?}");
    let everything =
        format!("{:?} {}", Trace::TABLES.map(|table| trace.rows(table)), trace.manifest);
    assert!(!everything.contains("hunter2"), "{}", trace.manifest);
}

fn quiet_prints_nothing() {
    let output =
        run(&mut confined("terminal", "record -o trace -q -e cpu-clock -- true")).exited(0);
    assert_eq!((&*output.stdout, &*output.stderr), ("", ""));
    Trace::complete("trace");
}

fn the_summary_says_what_to_try_next() {
    let output = run(&mut tracer("record -o trace -- echo hello")).exited(0);
    assert_eq!(output.stdout, "hello\n");
    assert!(!output.stderr.contains(['\r', '\x1b']), "{output:?}");
    output.says(&["tracer report", "CPU"]);
    let cost = &Trace::complete("trace").manifest["cost"];
    assert!(
        ["cpu_dur", "max_rss", "records"].iter().all(|key| cost[key].as_i64() > Some(0)),
        "{cost}"
    );
    assert_eq!(cost["lost"], 0);
}

fn a_terminal_gets_a_status_line() {
    let mut puppet = Process::puppet();
    let line = format!("record -o trace -p {}", puppet.pid());
    let recorder = Recorder::spawn(&mut confined("terminal", &line));
    let redraws = || recorder.stderr().replace("\r\n", "\n").matches('\r').count();
    wait_until("the line is redrawn", || redraws() >= 2);
    puppet.close_input();
    recorder.ends();
}

fn a_live_trace_reads_and_its_files_never_change() {
    let mut puppet = Process::puppet();
    let mut recorder = Recorder::attach(&puppet, "--flush-interval 200ms");
    Trace::open("trace").read_every_table();
    let child = puppet.ask("fork 1")["result"];
    recorder.catch_up();
    let live = Trace::open("trace");
    assert_eq!(live.manifest["state"], "recording");
    assert_eq!(live.of("exits", child).len(), 1);
    let files = Trace::TABLES.iter().flat_map(|table| live.files(table));
    let files: Vec<_> = files.map(|path| (fs::read(&path).unwrap(), path)).collect();
    puppet.ask("fork 1");
    recorder.stop();
    for (bytes, path) in files {
        assert!(fs::read(&path).unwrap() == bytes, "{} changed", path.display());
    }
}
