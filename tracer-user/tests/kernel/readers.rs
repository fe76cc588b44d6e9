//! Real traces, in other people's readers and in ours.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

tests! {
    duckdb_and_pandas_read_every_table,
    query_and_the_views_agree_with_the_files,
    query_takes_the_filters_and_prints_valid_json,
    the_report_agrees_with_the_files,
    a_damaged_file_is_named,
    a_damaged_or_newer_manifest_is_named,
}

/// A trace with rows from all four sources.
fn varied() -> Trace {
    let probe = format!("--probe {}:triple", workload("puppet"));
    let mut recorder =
        Recorder::start(&format!("{probe} --label a=b --flush-interval 100ms -- @puppet"));
    recorder.facts();
    for command in ["spin 200", "call 10", "fork 2", "rename 1", "nap 5 1000"] {
        recorder.ask(command);
    }
    recorder.close_input();
    recorder.ends()
}

fn json(command: &mut Command) -> Value {
    serde_json::from_str(&run(command).exited(0).stdout).unwrap()
}

fn duckdb_and_pandas_read_every_table() {
    need_program("python3");
    if run(Command::new("python3").args(["-c", "import duckdb, pandas, pyarrow"])).code != Some(0) {
        skip("python3 lacks duckdb, pandas or pyarrow");
    }
    let trace = varied();
    let read = json(Command::new("python3").args(["-c", include_str!("read_tables.py"), "trace"]));
    for table in Trace::TABLES {
        let rows: Value = trace.rows(table).iter().map(Row::to_json).collect();
        assert_eq!(read[table]["duckdb"], rows, "{table} in DuckDB");
        assert_eq!(read[table]["pandas"], rows, "{table} in pandas");
    }
}

fn query_and_the_views_agree_with_the_files() {
    need_program("duckdb");
    let runs = varied().rows("runs");
    let sql =
        "select sum(dur)::bigint as dur from runs where comm is not null and time is not null";
    let ours = json(tracer("query --format json").args([sql, "trace"]));
    assert_eq!(ours[0]["dur"], sum(&runs, "dur"));
    let mut duckdb = Command::new("duckdb");
    assert_eq!(
        json(duckdb.current_dir("trace").args(["-json", "-c", ".read views.sql", "-c", sql])),
        ours
    );
}

fn query_takes_the_filters_and_prints_valid_json() {
    need_program("duckdb");
    let trace = varied();
    let ask = |flags: &str, sql| {
        json(tracer(&format!("query --format json {flags}")).args([sql, "trace"]))
    };
    let child = trace.tasks.iter().map(|task| task["pid"].as_i64()).max().flatten().unwrap();
    let sql = "select (select count(*) from runs) as runs, (select count(*) from tasks) as tasks, \
               (select count(*) from processes) as processes";
    assert_eq!(
        ask(&format!("--pid {child}"), sql)[0],
        json!({"runs": trace.of("runs", child).len(), "tasks": trace.tasks.len(), "processes": 1})
    );
    let middle = trace.rows("traces")[0].int("ts") + 100 * MS;
    let early = trace.rows("runs").iter().filter(|run| run.int("ts") < middle).count();
    assert_eq!(ask("--to 100ms", sql)[0]["runs"], early);
    assert_eq!(ask("--comm nobody", sql)[0]["runs"], 0);
    assert_eq!(
        ask("", "select 'nan'::double as a, ['-inf'::double] as b, 'NaN' as c")[0],
        json!({"a": null, "b": [null], "c": "NaN"})
    );
    for reader in ["query --container nowhere 1 trace", "neighbors trace --pod no/where"] {
        run(&mut tracer(reader)).exited(1).says(&["the trace has no", "where'"]);
    }
}

fn the_report_agrees_with_the_files() {
    let trace = varied();
    let view = |by: &str| json(&mut tracer(&format!("report trace --by {by} --format json")));
    let processes = view("process");
    assert_eq!(processes.as_array().unwrap().len(), 3);
    for process in processes.as_array().unwrap() {
        assert_eq!(
            process["cpu_dur"],
            sum(&trace.of("runs", process["pid"].as_i64().unwrap()), "dur")
        );
    }
    assert_eq!(view("function")[0]["function"], "spin_leaf");
    assert_eq!(view("call")[0]["function"], "triple");
    assert!(run(&mut tracer("report trace")).exited(0).stdout.lines().count() <= 40);
}

fn every_reader_fails(phrases: &[&str]) {
    for reader in ["check trace", "report trace", "neighbors trace"] {
        let mut output = run(&mut tracer(reader)).exited(1);
        output.stderr += &output.stdout;
        output.says(phrases);
    }
}

fn a_damaged_file_is_named() {
    let files = record("-- @spawn many 5").files("runs");
    let path = files.iter().max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    let bytes = fs::read(path).unwrap();
    for damaged in [&bytes[..bytes.len() / 2], b"", b"ts,dur\n1,2\n"] {
        fs::write(path, damaged).unwrap();
        every_reader_fails(&[path.to_str().unwrap()]);
    }
}

fn a_damaged_or_newer_manifest_is_named() {
    let mut manifest = record("-- true").manifest;
    manifest["complete_until"] = 1.into();
    fs::write("trace/manifest.json", manifest.to_string()).unwrap();
    every_reader_fails(&["manifest.json", "complete_until"]);
    manifest["format_version"] = 99.into();
    let text = manifest.to_string();
    fs::write("trace/manifest.json", &text).unwrap();
    every_reader_fails(&["manifest.json", "99", "newer"]);
    fs::write("trace/manifest.json", &text[..text.len() / 2]).unwrap();
    every_reader_fails(&["manifest.json"]);
}
