//! `tracer redact`

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::secrets::{assert_lacks, holding, read_every_way};
use crate::support::*;

tests! {
    a_copy_has_no_private_byte_and_every_reader_takes_it,
    every_figure_of_every_report_is_unchanged,
    parts_and_incidents_are_copied_with_the_same_aliases,
    what_is_kept_stays_but_for_secrets,
    a_copy_cannot_replace_its_trace,
}

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/promises/format-1");

/// Records a probed program, with `acme` in all that is private. Returns the boot's id.
fn record_private(flags: &str) -> String {
    let group = Group::describing();
    let inner = group.child("acme-group");
    fs::create_dir("acme-dir").unwrap();
    fs::copy(workload("puppet"), "acme-dir/puppet").unwrap();
    let mut puppet = Process::spawn(&mut Command::new("sh"));
    inner.take(&puppet);

    let line = format!(
        "TRACER_HOST_NAME=acme-host exec '{}' record -o trace --cgroup {} --argv full -e cpu-clock \
         --file-timeout 60s --label team=acme-team --probe acme-dir/puppet:triple --args 1 {flags}",
        tracer_path(),
        inner.path
    );
    let mut recorder = Recorder::spawn(Command::new("sh").args(["-c", &line]));
    puppet.ask("exec setpriv --reuid 43210 acme-dir/puppet acme-argument --token hunter2x");
    puppet.ask("call 3");
    ctl("mark deployed acme-release");
    if flags.is_empty() {
        recorder.stop();
    } else {
        recorder.wait_for("a second part", || members("part").len() > 1);
        ctl("snapshot");
        recorder.stop_series();
    }
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim().into()
}

fn redact(line: &str) {
    run(&mut tracer(&format!("redact {line}"))).exited(0).says(&["wrote"]);
}

/// Returns the value without its strings and its private numbers.
fn figures(value: Value) -> Value {
    match value {
        Value::String(_) => Value::Null,
        Value::Array(items) => items.into_iter().map(figures).collect(),
        Value::Object(fields) => {
            let gone =
                ["uid", "argv", "labels", "args", "retval", "address", "start", "file_offset"];
            let kept = fields.into_iter().filter(|(key, _)| !gone.contains(&&**key));
            // A copy of an older trace has the later columns too, as NULL.
            let kept = kept.map(|(key, field)| (key, figures(field)));
            kept.filter(|(_, field)| !field.is_null()).collect()
        }
        other => other,
    }
}

fn assert_same_figures(original: &Trace, copy: &Trace) {
    // The stored trace has none of the tables that were added after it.
    let is_there = |table: &&str| {
        !["titles", "disk_io", "requests", "async_runs", "async_waits", "events"].contains(table)
            || !original.manifest["files"][table].is_null()
    };
    for table in Trace::TABLES.into_iter().filter(is_there) {
        let rows = |trace: &Trace| figures(trace.rows(table).iter().map(Row::to_json).collect());
        assert_eq!(rows(original), rows(copy), "{table}");
    }
}

fn a_copy_has_no_private_byte_and_every_reader_takes_it() {
    let boot_id = record_private("");
    redact("trace -o copy");
    let shown = read_every_way("copy", "--slowest triple");
    let planted =
        ["dir", "group", "host", "team", "argument", "release"].map(|it| format!("acme-{it}"));
    for private in
        planted.iter().map(|it| &**it).chain([&*boot_id, "tracer-test", "/usr/", "hunter2x"])
    {
        assert!(!holding("trace", private).is_empty(), "{private} was not recorded");
        assert_lacks("copy", private);
    }
    assert_lacks(&shown, "acme");

    let (original, copy) = (Trace::complete("trace"), Trace::complete("copy"));
    assert_same_figures(&original, &copy);
    let has_user = |trace: &Trace| trace.tasks.iter().any(|task| task["uid"] == 43210);
    assert!(has_user(&original) && !has_user(&copy));
    assert!(copy.rows("mappings").iter().all(|row| row["start"] == 0));
    assert!(copy.rows("frames").iter().all(|row| row["address"].is_null()));
    let call = &copy.rows("calls")[0];
    assert_eq!([&call["function"], &call["module"]], ["triple", "puppet"]);
    assert!(call["args"].is_null() && call["retval"].is_null());
}

/// The stored trace has a container, a quota, counters and calls.
fn every_figure_of_every_report_is_unchanged() {
    std::os::unix::fs::symlink(STORED, "stored").unwrap();
    redact("stored -o copy");
    assert_same_figures(&Trace::complete("stored"), &Trace::complete("copy"));
    let views = ["container", "process", "thread", "function", "counter", "call", "reason", "wait"];
    let views = views.map(|view| format!("report --by {view}"));
    for reader in views.iter().map(|it| &**it).chain(["report", "explain", "neighbors"]) {
        let [original, copy] =
            ["stored", "copy"].map(|it| figures(json(&format!("{reader} {it}"))));
        assert_eq!(original, copy, "{reader}");
    }
    assert_lacks("copy", "4ded89b3f9f0");
}

fn parts_and_incidents_are_copied_with_the_same_aliases() {
    record_private("--retain 1h --rotate 200ms --flight 10m --trigger 'call:triple>1ns'");
    redact("trace -o copy");
    assert_lacks("copy", "acme");
    assert_lacks(&read_every_way("copy", "--slowest triple"), "acme");
    let members = [members("part"), members("incident")].concat();
    assert!(members.len() > 2, "{members:?}");
    let host = |trace: &Trace| trace.rows("traces")[0]["host"].clone();

    redact("trace/incident-1 -o alone");
    let alone = Trace::complete("alone");
    assert_lacks("alone", "acme");
    assert_eq!(alone.manifest["incident"]["triggers"][0]["function"], "triple");
    for member in members {
        let copy = Trace::complete(member.replace("trace/", "copy/"));
        assert_same_figures(&Trace::complete(&member), &copy);
        assert_eq!(host(&copy), host(&alone));
        let described = json!([copy.manifest["settings"], copy.manifest["incident"]]).to_string();
        assert!(!described.contains("[redacted]"), "a string has no rule: {described}");
    }
    let waits = |trace| figures(json(&format!("report {trace} --by reason")));
    assert_eq!(waits("trace"), waits("copy"));

    redact("trace/incident-1 -o alone --overwrite --key other");
    assert_ne!(host(&Trace::complete("alone")), host(&Trace::complete("copy/incident-1")));
}

fn what_is_kept_stays_but_for_secrets() {
    record_private("");
    redact("trace -o copy --keep argv,hosts --keep marks");
    for (private, is_kept) in [
        ("acme-argument", true),
        ("acme-host", true),
        ("acme-release", true),
        ("acme-team", false),
        ("acme-group", false),
        ("hunter2x", false),
    ] {
        assert_eq!(!holding("copy", private).is_empty(), is_kept, "{private}");
    }
    let lacks = [
        "paths",
        "addresses",
        "values",
        "requests",
        "users",
        "containers",
        "pods",
        "cgroups",
        "labels",
    ];
    assert_eq!(manifest("copy")["settings"]["redacted"], json!(lacks));
}

fn a_copy_cannot_replace_its_trace() {
    record("-- true");
    for output in ["trace", "trace/inner", "."] {
        run(&mut tracer(&format!("redact trace --overwrite -o {output}"))).exited(1).says(&["-o"]);
    }
    Trace::complete("trace");
}
