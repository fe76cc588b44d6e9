//! Real traces with a damaged file, hidden files or too few descriptors, in every reader.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

tests! {
    every_reader_goes_on_without_a_damaged_file_and_says_so,
    a_copy_of_a_damaged_trace_has_its_gaps_and_replaces_nothing,
    a_trace_reads_without_its_manifest_unless_that_is_newer,
    a_file_that_may_not_be_read_is_a_gap,
    a_damaged_incident_fails_the_check_of_its_directory,
    a_command_that_cannot_start_leaves_no_missing_part,
    all_parts_are_read_with_few_descriptors_or_the_reader_fails,
    what_a_mac_or_an_editor_adds_changes_no_answer,
}

const RUNS: &str = "SELECT sum(cpu_dur)::BIGINT AS dur FROM cpu_by_process";

const READERS: [&str; 9] = [
    "report",
    "report --by tree",
    "report --html page",
    "explain",
    "neighbors",
    "diff trace",
    "export --format perfetto -o out",
    "export --format pprof --time wall -o out",
    "query SELECT(1)",
];

fn largest(trace: &Trace, table: &str) -> String {
    let files = trace.files(table).into_iter();
    files.max_by_key(|path| path.metadata().unwrap().len()).unwrap().to_str().unwrap().into()
}

fn cpu(report: &Value) -> i64 {
    report["trace"]["cpu_dur"].as_i64().unwrap()
}

fn queried_cpu() -> Value {
    let output = run(tracer("query --format json").args([RUNS, "trace"])).exited(0);
    serde_json::from_str::<Value>(&output.stdout).unwrap()[0]["dur"].take()
}

fn check_fails(phrase: &str) {
    let output = run(&mut tracer("check trace")).exited(1);
    assert!(output.stdout.contains(phrase), "{output:#?}");
}

fn every_reader_goes_on_without_a_damaged_file_and_says_so() {
    need_program("duckdb");
    let trace = record("-- @spawn many 5");
    let whole = sum(&trace.rows("runs"), "dur");
    for (table, class) in [("runs", "sched"), ("tasks", "lifecycle"), ("traces", "")] {
        let path = largest(&trace, table);
        let bytes = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        let left = if table == "runs" { sum(&trace.rows("runs"), "dur") } else { whole };
        fs::write(&path, &bytes[..bytes.len() / 2]).unwrap();
        for reader in READERS {
            let reader =
                reader.replace("explain", &format!("explain --tid {}", trace.tasks[0]["tid"]));
            let output = run(&mut tracer(&format!("{reader} trace")));
            // The thread that `explain` is asked about may have been in that file.
            let status = i32::from(reader.starts_with("explain") && output.code != Some(0));
            output.exited(status).says(&[&path]);
        }
        let report = json("report trace");
        assert_eq!((cpu(&report), queried_cpu().as_i64().unwrap_or(0)), (left, left), "{table}");
        let gaps = report["gaps"].as_array().unwrap().iter();
        let classes =
            gaps.filter(|gap| gap["reason"] == "damaged").map(|gap| gap["class"].as_str());
        assert_eq!(Option::<String>::from_iter(classes).unwrap(), class);
        assert!(!run(&mut tracer("report trace")).stdout.contains("nothing lost"));
        let script = format!("'{}' query 'FROM range(1000000)' trace | head -1", tracer_path());
        run(Command::new("sh").args(["-c", &script])).says(&[&path]);
        check_fails(&path);
        fs::write(&path, bytes).unwrap();
    }
}

fn a_copy_of_a_damaged_trace_has_its_gaps_and_replaces_nothing() {
    let path = largest(&record("-- @spawn many 5"), "waits");
    run(&mut tracer("compact trace -o good")).exited(0);
    fs::write(&path, "").unwrap();
    for copier in ["compact", "symbolize"] {
        let copy = |to: &str| run(&mut tracer(&format!("{copier} trace --overwrite -o {to}")));
        copy("good").exited(1).says(&[&path, "not replaced"]);
        copy(copier).exited(0).says(&[&path]);
        run(&mut tracer(&format!("report {copier}"))).exited(0).says(&["sched", "(damaged)"]);
        run(&mut tracer(&format!("check {copier}"))).exited(1);
    }
    run(&mut tracer("check good")).exited(0);
}

fn a_trace_reads_without_its_manifest_unless_that_is_newer() {
    run(&mut tracer("record -o older -- true")).exited(0);
    let mut manifest = record("-- @spawn many 5").manifest;
    let rows = || ["process", "reason"].map(|by| json(&format!("report --by {by}")));
    let whole = rows();
    manifest["complete_until"] = 1.into();
    let text = manifest.to_string();
    for damaged in [Some(&text[..]), Some(&text[..text.len() / 2]), Some(""), None] {
        let path = "trace/manifest.json";
        damaged.map_or_else(|| fs::remove_file(path), |text| fs::write(path, text)).unwrap();
        assert_eq!(rows(), whole);
        assert_eq!(json("report trace")["trace"]["state"], "unknown");
        run(&mut tracer("neighbors trace")).exited(0).says(&[path]);
        run(&mut tracer("explain trace")).exited(1).says(&["lost manifest", "--tid"]);
        check_fails(path);
    }
    manifest["format_version"] = 99.into();
    fs::write("trace/manifest.json", manifest.to_string()).unwrap();
    for reader in ["check", "report", "compact -o copy"] {
        run(&mut tracer(&format!("{reader} trace"))).exited(1).says(&["99", "newer"]);
    }
}

fn a_file_that_may_not_be_read_is_a_gap() {
    let path = largest(&record("-- @spawn many 5"), "waits");
    let script = format!("chmod -R a+rX . && chmod 600 {path}");
    run(Command::new("sh").args(["-c", &script])).exited(0);
    let output = run(&mut confined("nobody", "report trace")).exited(0);
    output.says(&[&path, "Permission denied", "(damaged)"]);
}

fn a_damaged_incident_fails_the_check_of_its_directory() {
    let puppet = Process::puppet();
    let recorder = Recorder::attach(&puppet, "--flight 1s --retain 1h");
    ctl("snapshot");
    recorder.stop_series();
    run(&mut tracer("check trace")).exited(0);
    run(&mut tracer("compact trace -o copy")).exited(0).says(&["lacks 1 incident"]);
    let path = largest(&Trace::complete("trace/incident-1"), "waits");
    fs::write(&path, "").unwrap();
    check_fails(&path);
}

fn a_command_that_cannot_start_leaves_no_missing_part() {
    // Only the exec itself finds out that a program is still being written.
    fs::copy(workload("puppet"), "busy").unwrap();
    let _writing = fs::File::options().append(true).open("busy").unwrap();
    for command in ["true", "./busy", "true"] {
        run(&mut tracer(&format!("record -o trace --retain 1h -- {command}")));
        run(&mut tracer("check trace")).exited(0);
    }
    assert_eq!(members("part"), ["trace/part-1", "trace/part-2"]);
}

fn record_parts(count: usize) {
    let mut puppet = Process::puppet();
    let mut recorder = Recorder::attach(&puppet, "--classes sched --rotate 100ms");
    puppet.tell("nap 1000000 20000");
    recorder.wait_for("it has rotated", || members("part").len() >= count);
    recorder.stop_series();
}

fn all_parts_are_read_with_few_descriptors_or_the_reader_fails() {
    need_program("duckdb");
    record_parts(34);
    let parts = members("part").into_iter().map(Trace::complete);
    let whole: i64 = parts.map(|part| sum(&part.rows("runs"), "dur")).sum();
    let limited = |limit: u32, line: &str, last: &[&str]| {
        let script = format!("ulimit -n {limit} && exec '{}' {line} \"$@\"", tracer_path());
        run(Command::new("sh").args(["-c", &script, "sh"]).args(last))
    };
    for limit in 4..=12 {
        let output = limited(limit, "report --format json trace", &[]);
        if limit == 12 || output.code == Some(0) {
            let report: Value = serde_json::from_str(&output.exited(0).stdout).unwrap();
            assert_eq!(cpu(&report), whole, "{limit}");
            assert_eq!(report["trace"]["damage"], serde_json::json!([]), "{limit}");
        } else {
            output.exited(1).says(&["Too many open files"]);
        }
    }
    limited(16, "check trace", &[]).exited(0);
    let csv = limited(32, "query --format csv", &[RUNS, "trace"]).exited(0).stdout;
    assert_eq!(csv, format!("dur\n{whole}\n"));
}

/// Adds a hidden copy of each file, and rewrites the manifest as Notepad saves it.
fn litter(directory: &Path) {
    for entry in Vec::from_iter(fs::read_dir(directory).unwrap().flatten()) {
        let hidden = |prefix| directory.join(format!("{prefix}{}", entry.file_name().display()));
        fs::write(hidden("._"), "\0\x05\x16\x07").unwrap();
        if entry.path().is_dir() {
            litter(&entry.path());
        } else if entry.file_name() == "manifest.json" {
            let text = fs::read_to_string(entry.path()).unwrap();
            fs::write(entry.path(), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        } else {
            fs::copy(entry.path(), hidden(".copy-")).unwrap();
        }
    }
    fs::write(directory.join(".DS_Store"), "Bud1").unwrap();
}

fn what_a_mac_or_an_editor_adds_changes_no_answer() {
    need_program("duckdb");
    record("-- @spawn many 5");
    let answers = || {
        let mut duckdb = Command::new("duckdb");
        duckdb.current_dir("trace").args(["-json", "-c", ".read views.sql", "-c", RUNS]);
        let own: Value = serde_json::from_str(&run(&mut duckdb).exited(0).stdout).unwrap();
        run(&mut tracer("check trace")).exited(0);
        let report = json("report trace");
        assert!(own[0]["dur"] == cpu(&report) && queried_cpu() == cpu(&report));
        report
    };
    let before = answers();
    litter(Path::new("trace"));
    assert_eq!(answers(), before);
}
