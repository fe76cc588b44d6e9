//! What programs rely on. `tests/promises` has a trace of format 1, with what each reader said of it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::process::{Command, ExitCode};

use serde_json::{Map, Value};

use crate::support::*;

tests! {
    every_reader_says_the_same_of_a_stored_trace,
    a_copy_of_the_stored_trace_says_the_same,
    what_needs_a_live_host_keeps_its_keys,
}

const HOME: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/promises");

/// All that the library offers.
const _: fn(Vec<OsString>) -> ExitCode = tracer_user::run;

/// Returns where `found` lacks or contradicts something. It may have more keys.
fn broken(promised: &Value, found: &Value, at: String) -> Option<String> {
    match (promised, found) {
        (Value::Object(promised), Value::Object(found)) => {
            promised.iter().find_map(|(key, value)| {
                let Some(found) = found.get(key) else {
                    return Some(format!("{at}.{key} is gone"));
                };
                broken(value, found, format!("{at}.{key}"))
            })
        }
        (Value::Array(promised), Value::Array(found)) if promised.len() == found.len() => {
            let mut pairs = promised.iter().zip(found).enumerate();
            pairs.find_map(|(index, (one, other))| broken(one, other, format!("{at}[{index}]")))
        }
        _ => (promised != found).then(|| format!("{at} was {promised}, and is {found}")),
    }
}

/// Each key of `results.json` is a shell command. Null stands for a result that is yet to be taken.
fn compare_results(make_trace: &str) {
    need_program("duckdb");
    let shell = |script: &str| {
        let script = format!("tracer() {{ '{}' \"$@\"; }}; {script}", tracer_path());
        run(Command::new("sh")
            .args(["-ec", &script])
            .env("TZ", "UTC")
            .env_remove("DEBUGINFOD_URLS"))
        .exited(0)
        .stdout
    };
    shell(&make_trace.replace("STORED", &format!("'{HOME}/format-1'")));
    let path = format!("{HOME}/results.json");
    let mut results: Map<_, _> = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let is_whole = results.values().all(|result| !result.is_null());
    for (script, promised) in &mut results {
        let text = shell(script);
        let found = serde_json::from_str(&text).unwrap_or_else(|_| text.lines().collect());
        if promised.is_null() {
            *promised = found;
        } else if let Some(broken) = broken(promised, &found, String::new()) {
            panic!("`{script}`: {broken}");
        }
    }
    if !is_whole {
        let line = |(script, result)| format!("{}:\n  {result}", Value::String(script));
        let lines = Vec::from_iter(results.into_iter().map(line));
        fs::write(path, format!("{{\n{}\n}}\n", lines.join(",\n"))).unwrap();
        panic!("results.json has new results; review and commit them");
    }
}

fn every_reader_says_the_same_of_a_stored_trace() {
    compare_results("cp -r STORED trace");
}

fn a_copy_of_the_stored_trace_says_the_same() {
    compare_results("tracer compact STORED -o trace");
}

/// Collects each key's path, with its type unless it is null.
fn keys(value: &Value, at: &str, all: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Null => return all.extend([at.into()]),
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| keys(item, &format!("{at}[]"), all));
            "list"
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| keys(field, &format!("{at}.{key}"), all));
            "object"
        }
    };
    all.extend([at.into(), format!("{at}: {kind}")]);
}

/// `keys.txt` lists those that every host gives.
fn what_needs_a_live_host_keeps_its_keys() {
    let (mut puppet, mut found) = (Process::puppet(), BTreeSet::new());
    let flags = format!("-e cpu-clock --probe {}:triple --stream", workload("puppet"));
    let flags = format!("{flags} --flight 1m --retain 1h --trigger call:triple>1ns");
    let mut recorder = Recorder::attach(&puppet, &flags);
    puppet.ask("call 1");
    recorder.wait_for("an incident", || !members("incident").is_empty());
    let functions = format!("list functions {} triple", workload("puppet"));
    for (name, line) in [
        ("ctl", "ctl trace status"),
        ("doctor", "doctor"),
        ("events", "list events"),
        ("functions", &functions),
    ] {
        keys(&json(line), name, &mut found);
    }
    let stream = recorder.stop_series().stdout;
    keys(&serde_json::from_str(stream.lines().next().unwrap()).unwrap(), "stream", &mut found);
    for (name, path) in [("directory", ""), ("part", "part-1"), ("incident", "incident-1")] {
        keys(&manifest(format!("trace/{path}")), name, &mut found);
    }
    let promised = fs::read_to_string(format!("{HOME}/keys.txt")).unwrap();
    let broken = Vec::from_iter(promised.lines().filter(|line| !found.contains(*line)));
    fs::write("keys.txt", Vec::from_iter(found.iter().cloned()).join("\n")).unwrap();
    assert!(broken.is_empty() && !promised.is_empty(), "gone or changed: {broken:#?}");
}
