//! Checks our files and views against DuckDB. These tests need the `duckdb` program.

use std::process::Command;

use super::damage::edit_manifest;
use super::*;
pub use crate::fixtures::{duckdb, duckdb_in, duckdb_with, views_at};

/// Has DuckDB write every table of `from` into `to`, in its own encodings.
fn rewrite(from: &Path, to: &Path, columns: impl Fn(&str) -> &'static str) {
    let copy = |table: &&TableInfo| {
        let (name, directory) = (table.name, to.join(table.name));
        fs::create_dir_all(&directory).unwrap();
        format!(
            "COPY (SELECT {} FROM trace_table('{name}')) TO '{}/all.parquet' (PARQUET_VERSION V1);",
            columns(name),
            directory.display()
        )
    };
    duckdb(from, &TABLES.iter().map(copy).collect::<String>());
    fs::copy(from.join("manifest.json"), to.join("manifest.json")).unwrap();
    edit_manifest(to, "files", serde_json::json!({}));
}

#[test]
fn duckdb_reads_the_same_values_from_any_path() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), seeded(2));
    let (ours, theirs) = (dir.path().join("cpu=7/it's [a]*?"), dir.path().join("theirs"));
    let batches = [1, 9, 130, 600].map(|rows| arbitrary_rows(&mut rng, rows));
    record(&ours, &batches);
    record(&dir.path().join("cpu=7/it's a decoy"), &batches[..1]);
    rewrite(&ours, &theirs, |_| "*");
    assert!(read_all(&theirs).unwrap() == joined(&batches));
}

#[test]
fn a_later_version_may_add_columns_and_words() {
    let dir = tempfile::tempdir().unwrap();
    let (ours, later) = (dir.path().join("ours"), dir.path().join("later"));
    record(&ours, &[Rows { runs: vec![run(1, 2)], ..Rows::default() }]);
    rewrite(&ours, &later, |table| {
        if table == "runs" { "[1] AS novelty, * REPLACE ('dozing' AS end_state)" } else { "*" }
    });
    let runs = read::<Run>(&Trace::open(Some(&later)).unwrap()).unwrap();
    assert_eq!(runs, [Run { end_state: State::Unrecognized, ..run(1, 2) }]);
}

#[test]
fn views_add_the_task_and_follow_the_wall_clock() {
    const SECOND: Nanos = 1_000_000_000;
    let dir = tempfile::tempdir().unwrap();
    let task = |id, tid, comm: &str| Task {
        task_id: TaskId(id),
        thread_id: ThreadId(tid),
        process_id: ProcessId(1),
        since: id,
        pid: Some(10),
        tid: Some(tid as i32),
        comm: comm.into(),
        ..arbitrary(&mut seeded(0), 1).remove(0)
    };
    let rows = Rows {
        tasks: vec![task(1, 10, "sh"), task(2, 10, "make"), task(3, 11, "worker")],
        runs: vec![run(5, 1), Run { task_id: TaskId(3), ..run(3 * SECOND, 2) }],
        // The clock is set an hour forward before the second reading.
        clocks: [(1, 61), (2, 3662)]
            .map(|(ts, real)| Clock { ts: ts * SECOND, realtime: real * SECOND, boottime: 0 })
            .into(),
        ..Rows::default()
    };
    record(dir.path(), &[rows]);
    let sql = "SELECT comm, time FROM runs ORDER BY ts; SELECT comm, threads FROM processes; SELECT pid, cpu_dur FROM cpu_by_process";
    assert_eq!(
        duckdb(dir.path(), sql),
        "sh|1970-01-01 00:01:00.000000005\nworker|1970-01-01 01:01:03\nmake|2\n10|3\n"
    );
}

#[test]
fn processes_have_their_counts_scaled_as_a_whole() {
    let dir = tempfile::tempdir().unwrap();
    let task = |id, process| Task {
        task_id: TaskId(id),
        process_id: ProcessId(process),
        ..arbitrary(&mut seeded(0), 1).remove(0)
    };
    let count = |task, event: &str, dur, value, ratio| Counter {
        ts: 0,
        dur,
        cpu: 0,
        task_id: TaskId(task),
        event: event.into(),
        value,
        running_ratio: Some(ratio),
    };
    let counters = vec![
        count(1, "faults", 10, Some(3), 1.0),
        count(2, "faults", 90, Some(4), 1.0),
        count(1, "cycles", 100, Some(200), 0.5),
        count(2, "cycles", 300, None, 0.0),
        count(2, "never", 300, None, 0.0),
    ];
    let tasks = vec![task(1, 1), task(2, 1), task(3, 2)];
    record(dir.path(), &[Rows { tasks, counters, ..Rows::default() }]);
    assert_eq!(
        duckdb(dir.path(), "SELECT counters FROM processes ORDER BY process_id"),
        "{cycles=800, faults=7, never=NULL}\nNULL\n"
    );
}

#[test]
fn a_table_that_no_member_has_yet_is_empty() {
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/../tracer-user/tests/promises/format-1");
    let dir = tempfile::tempdir().unwrap();
    let member = dir.path().join("incident-1");
    assert!(Command::new("cp").args(["-r", stored]).arg(&member).status().unwrap().success());
    let runs = duckdb(&member, "SELECT count(*) FROM runs");
    let sql = "SELECT count(title) FROM titles; SELECT count(*) FROM runs";
    assert_eq!(duckdb_in(dir.path(), &views::views_of_parts("id"), sql), format!("0\n{runs}"));
}
