//! The cost of a profile with full stacks, from recording to report, beside perf's.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use super::bench_env::{BenchEnv, bytes_below, on_path};
use super::stats::{median, ratio};
use crate::{paths, table};

const HZ: &str = "999";
const RUNS: usize = 3;

/// Debian's Python is stripped, and has no frame pointers.
const PYTHON: &str = "/usr/bin/python3";
const SCRIPT: &str = "import json, re, time
while time.process_time() < 10:
    for i in range(1000):
        re.sub('[0-9]+', 'n', str(json.loads(json.dumps({'key': [i, i / 7]}))))
print(json.dumps({'own_cpu': time.process_time_ns()}))
";

struct Cost {
    recording: f64,
    reporting: f64,
    bytes: f64,
}

pub fn run(bench: &BenchEnv) -> Result<()> {
    println!("\nstacks: 10 s of Python at {HZ} Hz, median of {RUNS} runs");
    fs::copy(PYTHON, bench.program("python3"))?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    let mut complete = Vec::new();
    for _ in 0..RUNS {
        theirs.extend(on_path("perf").then(|| perf(bench)).transpose()?);
        ours.push(tracer(bench)?);
        complete.push(bench.count(
            "FROM 'samples/*.parquet' LEFT JOIN 'stacks/*.parquet' USING (stack_id) \
             SELECT 100 * count(*) FILTER (complete) / count(*)",
        )?);
        ensure!(bench.cost("lost")? == 0.0, "tracer lost records, so its cost is understated");
    }

    let row = |title: &str, value: fn(&Cost) -> f64| {
        let [ours, theirs] = [&ours, &theirs].map(|costs| median(costs.iter().map(value)));
        vec![
            title.into(),
            format!("{ours:.0}"),
            format!("{theirs:.0}"),
            ratio(100.0 * ours, theirs),
        ]
    };
    let rows = [
        ["", "tracer", "perf", "% of perf's"].map(String::from).into(),
        row("CPU to record, ms", |cost| cost.recording / 1e6),
        row("CPU to report, ms", |cost| cost.reporting / 1e6),
        row("CPU for both, ms", |cost| (cost.recording + cost.reporting) / 1e6),
        row("KiB written", |cost| cost.bytes / 1024.0),
    ];
    print!("{}", table::render(&rows));
    println!("{:.2}% of tracer's samples have a complete stack", median(complete));
    Ok(())
}

fn tracer(bench: &BenchEnv) -> Result<Cost> {
    let recording = record(bench, bench.record()?.args(["-e", "cpu-clock", "-F", HZ]))?;
    let mut report = Command::new(&bench.tracer);
    let reporting =
        bench.measure(report.args(["report", "--by", "function"]).arg(bench.trace()))?;
    Ok(Cost {
        recording,
        reporting: reporting.get("all_cpu")? as f64,
        bytes: bytes_below(&bench.trace())?,
    })
}

fn perf(bench: &BenchEnv) -> Result<Cost> {
    paths::empty(&bench.scratch)?;
    let data = bench.scratch.join("perf.data");
    let mut perf = Command::new("perf");
    perf.args(["record", "-q", "--no-buildid-cache", "--call-graph", "dwarf"]);
    let recording = record(bench, perf.args(["-e", "cpu-clock", "-F", HZ, "-o"]).arg(&data))?;
    // Like tracer's, this report has each function's own and total time, and no inlined frames.
    let mut report = Command::new("perf");
    report.args(["report", "--stdio", "--no-inline", "-g", "none", "-i"]).arg(&data);
    let reporting = bench.measure(&report)?.get("all_cpu")? as f64;
    Ok(Cost { recording, reporting, bytes: data.metadata()?.len() as f64 })
}

/// The recorder's CPU time, without the workload's.
fn record(bench: &BenchEnv, recorder: &mut Command) -> Result<f64> {
    let figures =
        bench.measure(recorder.arg("--").arg(bench.program("python3")).args(["-c", SCRIPT]))?;
    Ok((figures.get("all_cpu")? - figures.get("own_cpu")?) as f64)
}
