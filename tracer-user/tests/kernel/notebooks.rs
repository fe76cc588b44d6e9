//! The notebooks in `docs/notebooks`, run on fresh traces in which their answers were planted.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::containers::Pod;
use crate::support::*;

tests! {
    the_notebooks_on_one_trace_find_what_was_planted,
    the_fleet_notebook_reads_many_hosts_as_one_with_spark,
}

/// Records a host on which `shop` runs in the pod `web`, and `puppet` spins in the pod `batch`, both
/// on one CPU.
fn record_host(host: &str, [web, batch]: [&'static str; 2]) -> Trace {
    let top = Group::describing();
    let kubepods = top.child("kubepods");
    let pods = [web, batch].map(|name| Pod::new(&kubepods, name));
    let groups = pods.each_ref().map(|pod| pod.group.child(&pod.create("app")));
    let mut spinner = groups[1].puppet();
    let cpu = spinner.ask("stay")["result"].to_string();
    let mut shop =
        Process::spawn(Command::new("taskset").args(["-c", &cpu, &workload("shop"), "4"]));
    shop.facts();
    groups[0].take(&shop);

    let probe = format!("--probe {}:handle_request", workload("shop"));
    let record = tracer(&format!("record -o trace --cgroup {} -F 499 {probe}", top.dir()));
    let mut named = Command::new("env");
    named.arg(format!("TRACER_HOST_NAME={host}"));
    named.arg(record.get_program()).args(record.get_args()).env("TRACER_HOST_ROOT", "host");
    let recorder = Recorder::spawn(&mut named);
    spinner.tell("spin 400");
    shop.ask("");
    spinner.facts();
    recorder.stop()
}

/// The notebook's DataFrames, by name.
fn run_notebook(name: &str, engine: &str, (variable, value): (&str, &str)) -> Value {
    let path = format!("{}/../docs/notebooks/{name}.ipynb", env!("CARGO_MANIFEST_DIR"));
    let mut python = python(&[engine, "matplotlib", "pandas"]);
    python.args(["-c", include_str!("run_notebook.py"), &path]).env(variable, value);
    let found: Value = serde_json::from_str(&run(&mut python).exited(0).stdout).unwrap();
    let plots = found["plots"].as_array().unwrap();
    assert!(!plots.is_empty() && plots.iter().all(|drawn| drawn != 0), "{name}: {plots:?}");
    found
}

fn column<'a>(frame: &'a Value, name: &str) -> Vec<&'a Value> {
    frame.as_array().unwrap().iter().map(|row| &row[name]).collect()
}

fn nanos(frame: &Value, name: &str) -> i64 {
    (column(frame, name).iter().filter_map(|millis| millis.as_f64()).sum::<f64>() * 1e6) as i64
}

fn the_notebooks_on_one_trace_find_what_was_planted() {
    let trace = record_host("node-1", ["web-0", "batch-0"]);
    let cpu = sum(&trace.rows("runs"), "dur");
    fs::rename("trace", "my trace=1").unwrap();
    let notebook = |name| run_notebook(name, "duckdb", ("TRACE", "my trace=1/"));

    let found = notebook("first-look");
    assert_eq!(found["overview"][0]["host"], "node-1");
    assert_eq!(column(&found["processes"], "comm"), ["shop", "puppet"]);
    assert_near("CPU over time", nanos(&found["timeline"], "cpu_ms"), cpu, 0, MS);
    let hot = column(&found["functions"], "function");
    for function in ["render_page", "spin_leaf", "write_checkpoint"] {
        assert!(hot[..4].contains(&&function.into()), "{hot:?}");
    }

    let found = notebook("latency");
    assert_eq!(found["latency"][0]["calls"], 200);
    let futex = column(&found["parts"], "part").iter().position(|part| *part == "futex").unwrap();
    let futex = &found["parts"][futex];
    assert!(futex["slow"].as_f64() > Some(50.0) && futex["typical"] == 0.0, "{found:#}");
    let slow = nanos(&found["slow_calls"], "ms") / column(&found["slow_calls"], "ms").len() as i64;
    assert_near("the parts of a slow call", nanos(&found["parts"], "slow"), slow, 1, 0);
    assert_eq!(found["wakers"][0]["waker"], "checkpoint");
    assert_eq!(found["waker_functions"][0]["function"], "write_checkpoint");

    let found = notebook("containers");
    assert_eq!(column(&found["usage"], "name"), ["prod/web-0/app", "prod/batch-0/app"]);
    assert_near("CPU by container", nanos(&found["usage"], "cpu_ms"), cpu, 0, MS);
    let (victims, culprits) = (column(&found["ahead"], "victim"), column(&found["ahead"], "ahead"));
    let mut pairs = victims.into_iter().zip(culprits);
    assert!(pairs.any(|(a, b)| a == "prod/web-0/app" && b == "prod/batch-0/app"), "{found:#}");
}

fn the_fleet_notebook_reads_many_hosts_as_one_with_spark() {
    need_full();
    let mut sampled = 0;
    for (host, pods) in [("node-1", ["web-0", "batch-0"]), ("node-2", ["web-1", "batch-1"])] {
        // Both traces use the same small ids, so a join that forgot `trace_id` would double this.
        sampled += sum(&record_host(host, pods).rows("samples"), "cpu_dur");
        run(&mut tracer(&format!("compact trace -o fleet/host={host}"))).exited(0);
        fs::remove_dir_all("trace").unwrap();
    }
    let found = run_notebook("fleet", "pyspark", ("TRACES", "fleet/*"));
    assert_eq!(column(&found["hosts"], "host"), ["node-1", "node-2"]);
    assert_near("CPU by pod", nanos(&found["pods"], "cpu_ms"), sampled, 0, MS);
    let top = found["top"].as_array().unwrap();
    for pod in ["web-0", "web-1", "batch-0", "batch-1"] {
        let rows = top.iter().filter(|row| row["pod"] == format!("prod/{pod}"));
        let functions = Vec::from_iter(rows.map(|row| row["function"].as_str().unwrap()));
        let is_web = pod.starts_with("web");
        assert_eq!(functions.contains(&"render_page"), is_web, "{pod}: {functions:?}");
        assert_eq!(functions[0] == "spin_leaf", !is_web, "{pod}: {functions:?}");
    }
}
