//! Real traces, in other people's readers and in ours.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

tests! {
    pandas_polars_and_duckdb_read_the_same_values_with_no_options,
    spark_reads_the_same_values_with_no_options,
    idle_workers_hold_99_percent_of_waiting_and_the_report_leads_with_what_delayed_work,
    durations_sizes_and_odd_trace_paths_are_understood,
    a_compact_copy_has_the_same_rows_in_one_file_a_table,
    query_and_the_views_agree_with_the_files,
    query_takes_the_filters_and_prints_valid_json,
    the_report_agrees_with_the_files,
    views_and_reports_agree_over_the_parts_of_several_recorders,
}

const ONE_REQUEST: &str = r"
import socket
listener = socket.create_server(('127.0.0.1', 0))
client = socket.create_connection(listener.getsockname())
server, _ = listener.accept()
client.send(b'GET /a HTTP/1.1\r\nHost: b\r\n\r\n')
server.recv(99)
server.send(b'HTTP/1.1 204 No Content\r\n\r\n')
client.recv(99)
";

/// Records a trace with rows from all four sources.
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

fn pandas_polars_and_duckdb_read_the_same_values_with_no_options() {
    assert_same_values(&["duckdb", "pandas", "polars"]);
}

fn spark_reads_the_same_values_with_no_options() {
    need_full();
    assert_same_values(&["pyspark"]);
}

/// Each of the `readers` is a Python module that `read_tables.py` knows.
fn assert_same_values(readers: &[&str]) {
    let mut python = python(&[readers, &["pyarrow"]].concat());
    // This trace has rows in every table but four, and a name that is not ASCII.
    let probes = format!("--probe {}:triple --probe {0}:spin_outer", workload("puppet"));
    let marks = format!("--probe usdt:{}:shop:gauge", workload("noted"));
    let line = format!(
        "record -o trace {probes} {marks} --args 1 --min-duration 50ms --counters page-faults \
         --requests --async --label a=é --flush-interval 100ms -- sh -c"
    );
    let script = "echo gauge 3 | $0; printf 'spin 200\\ncall 10\\nrename 1\\nnap 5 1000\\n' | $1; \
                  python3 -S -c \"$2\"; (for _ in $(seq 20); do echo ping 2; sleep .05; done) | ./parked";
    crate::async_rows::build();
    run(tracer(&line).args([script, &workload("noted"), &workload("puppet"), ONE_REQUEST]))
        .exited(0);
    let trace = Trace::complete("trace");
    let read = json(python.args(["-c", include_str!("read_tables.py"), "trace"]).args(readers));
    for table in Trace::TABLES {
        let rows = trace.rows(table);
        assert!(
            !rows.is_empty() || ["throttles", "titles", "disk_io", "events"].contains(&table),
            "{table} has no rows to compare"
        );
        // Spark promises no order.
        let sorted = |rows: Vec<Value>| {
            let mut rows = Vec::from_iter(rows.iter().map(Value::to_string));
            rows.sort();
            rows
        };
        let rows = sorted(rows.iter().map(Row::to_json).collect());
        for &reader in readers {
            let theirs = sorted(read[table][reader].as_array().unwrap().clone());
            assert_eq!(theirs, rows, "{table} in {reader}");
        }
    }
}

fn idle_workers_hold_99_percent_of_waiting_and_the_report_leads_with_what_delayed_work() {
    let (mut shop, _) = Process::workload("shop", &["400"]);
    let recorder = Recorder::attach(&shop, "");
    shop.ask("");
    let trace = recorder.stop();
    let waits = trace.rows("waits");
    let idle = waits.iter().filter(|wait| trace.task(wait, "task_id")["comm"] == "idle-worker");
    assert!(sum(idle, "dur") * 100 >= sum(&waits, "dur") * 99);
    // Without a probe, `checkpoint` waiting for its next turn looks much the same.
    let report = json(&mut tracer("report trace --format json"));
    let row = |row: usize| {
        ["comm", "reason", "waker_comm"].map(|key| report["blocked"][row][key].as_str())
    };
    assert!([0, 1].map(row).contains(&["shop", "futex", "checkpoint"].map(Some)), "{report}");
    assert_ne!(row(0)[0], Some("idle-worker"));
    let by_wait = json(&mut tracer("report trace --by wait --format json"));
    assert_ne!(by_wait[0]["comm"], "idle-worker");
}

fn durations_sizes_and_odd_trace_paths_are_understood() {
    let paths = ["a=b/my trace/", "k=v/its copy/"];
    for (size, duration, path) in [("64M", "10", paths[0]), ("64MiB", "1m30s", paths[1])] {
        let line = format!("record --buffer-size {size} -d {duration} --flush-interval {duration}");
        run(tracer(&line).args(["-o", path, "--", &workload("stages"), "10", "10"])).exited(0);
        let settings = &manifest(path)["settings"];
        let seconds = if duration == "10" { 10 } else { 90 };
        assert_eq!(settings["buffer_size"], 64 << 20);
        assert_eq!(settings["flush_interval"], seconds * 1000 * MS);
    }
    run(tracer("compact --overwrite").args([paths[0], "-o", paths[1]])).exited(0);
    for reader in ["report --by process", "neighbors", "diff"] {
        let read = |path: &str, to: &str| {
            let mut command = tracer(&format!("{reader} --format json --to {to}"));
            json(command.args([path].repeat(1 + usize::from(reader == "diff"))))
        };
        let first = read(paths[0], "1m30s");
        assert!(reader == "neighbors" || first[0].is_object(), "{reader}");
        for (path, to) in [(paths[1], "90"), (paths[1].trim_end_matches('/'), "90s")] {
            assert_eq!(read(path, to), first, "{reader} {path} --to {to}");
        }
    }
    need_program("duckdb");
    let counted =
        json(tracer("query --format json").args(["select count(*) n from runs", paths[1]]));
    assert_eq!(counted[0]["n"], Trace::complete(paths[0]).rows("runs").len());
}

fn a_compact_copy_has_the_same_rows_in_one_file_a_table() {
    let mut recorder = Recorder::start("--flush-interval 50ms -- @puppet");
    recorder.facts();
    for command in ["spin 50", "fork 2"] {
        recorder.ask(command);
        recorder.catch_up();
    }
    run(&mut tracer("compact trace -o copy")).exited(1).says(&["still recording"]);
    recorder.close_input();
    let trace = recorder.ends();
    std::os::unix::fs::symlink("trace", "link").unwrap();
    for inside in ["trace", "./trace/", "trace/runs/new", "link/a/b"] {
        let mut compact = tracer(&format!("compact trace --overwrite -o {inside}"));
        run(&mut compact).exited(1).says(&["another path"]);
    }
    run(&mut tracer("compact trace -o copy"))
        .exited(0)
        .says(&[&format!("{} files", Trace::TABLES.len())]);
    run(&mut tracer("compact trace -o copy")).exited(1).says(&["--overwrite"]);
    let copy = Trace::complete("copy");
    assert_eq!(copy.manifest["trace_id"], trace.manifest["trace_id"]);
    assert!(trace.files("runs").len() > 2);
    for table in Trace::TABLES {
        assert_eq!((copy.files(table).len(), copy.rows(table)), (1, trace.rows(table)), "{table}");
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

fn views_and_reports_agree_over_the_parts_of_several_recorders() {
    need_program("duckdb");
    let mut puppet = Process::puppet();
    for (classes, signal) in [("sched", Signal::KILL), ("sched,samples", Signal::INT)] {
        let before = if std::fs::exists("trace").unwrap() { members("part").len() } else { 0 };
        let line = format!("--rotate 200ms --classes {classes}");
        let mut recorder = Recorder::attach(&puppet, &line);
        recorder.wait_for("its own part is there", || members("part").len() > before);
        puppet.ask("nap 3 150000");
        puppet.ask("spin 50");
        recorder.wait_for("it has rotated", || members("part").len() > before + 2);
        recorder.signal(signal);
        recorder.finish();
    }
    let rows = |value: Value, keys: &[&str]| {
        let row = |row: &Value| Vec::from_iter(keys.iter().map(|&key| row[key].to_string()));
        let mut rows = Vec::from_iter(value.as_array().unwrap().iter().map(row));
        rows.sort();
        rows
    };
    let ours = |by: &str| json(&mut tracer(&format!("report trace {by} --format json")));
    for (report, keys, sql) in [
        (ours("--by process"), &["pid", "cpu_dur"][..], "FROM cpu_by_process"),
        (
            ours("--by reason"),
            &["reason", "waits", "dur"],
            "SELECT coalesce(reason, state) AS reason, count(*) AS waits, sum(dur)::BIGINT AS dur \
             FROM waits GROUP BY ALL",
        ),
        (ours("")["gaps"].take(), &["class", "reason", "gaps"], "FROM losses"),
    ] {
        let mut duckdb = Command::new("duckdb");
        let own =
            json(duckdb.current_dir("trace").args(["-json", "-c", ".read views.sql", "-c", sql]));
        let queried = json(tracer("query --format json").args([sql, "trace"]));
        let expected = rows(report, keys);
        assert!(!expected.is_empty());
        assert_eq!([own, queried].map(|it| rows(it, keys)), [expected.clone(), expected], "{sql}");
    }
}
