//! The recorders that are compared: tracer, and whichever of the other tracers are on PATH.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::bench_env::{BenchEnv, bytes_below, on_path};
use crate::command::Run;
use crate::paths;

pub struct Recorder {
    pub name: &'static str,
    /// Prepares a recording, and returns the words that go before a command to record its scheduling.
    pub command: fn(&BenchEnv) -> Result<Command>,
    /// Reads the recording's counts from its output.
    pub inspect: fn(&BenchEnv) -> Result<Recording>,
}

#[derive(Default)]
pub struct Recording {
    pub bytes: f64,
    /// This is `None` if the recorder cannot say.
    pub switches: Option<f64>,
    /// The recorder reports that it lost this many records, of any kind.
    pub lost: f64,
}

const ALL: [Recorder; 3] = [
    Recorder { name: "tracer", command: BenchEnv::record, inspect: inspect_tracer },
    Recorder { name: "perf", command: perf, inspect: inspect_perf },
    Recorder { name: "wprof", command: wprof, inspect: inspect_wprof },
];

/// tracer comes first. wprof records only a program that is named `pingpong`.
pub fn available() -> Vec<&'static Recorder> {
    ALL.iter().filter(|it| it.name == "tracer" || on_path(it.name)).collect()
}

fn inspect_tracer(bench: &BenchEnv) -> Result<Recording> {
    let switches =
        "FROM 'runs/*.parquet' SELECT count(*) WHERE end_state NOT IN ('running', 'unknown')";
    Ok(Recording {
        bytes: bytes_below(&bench.trace())?,
        switches: Some(bench.count(switches)?),
        lost: bench.cost("lost")?,
    })
}

pub fn perf(bench: &BenchEnv) -> Result<Command> {
    perf_events(bench, "sched:sched_switch,sched:sched_waking")
}

pub fn perf_events(bench: &BenchEnv, tracepoints: &str) -> Result<Command> {
    paths::empty(&bench.scratch)?;
    // The benchmarks have a mount namespace of their own.
    if !Path::new("/sys/kernel/tracing/events").exists() {
        Command::new("mount").args(["-t", "tracefs", "tracefs", "/sys/kernel/tracing"]).run()?;
    }
    let mut perf = Command::new("perf");
    perf.args(["record", "-q", "--no-buildid-cache"])
        .args(["-e", tracepoints, "-o"])
        .arg(bench.scratch.join("perf.data"));
    Ok(perf)
}

fn inspect_perf(bench: &BenchEnv) -> Result<Recording> {
    let data = bench.scratch.join("perf.data");
    let stats = Command::new("perf").args(["report", "--stats", "-i"]).arg(&data).read()?;
    let (switches, lost) =
        perf_counts(&stats).context("`perf report --stats` shows no switches")?;
    Ok(Recording { bytes: data.metadata()?.len() as f64, switches: Some(switches), lost })
}

/// Returns the switches recorded, and the samples lost. Only under an event's own heading does
/// `LOST_SAMPLES` count samples; in the totals above it counts notices.
fn perf_counts(stats: &str) -> Option<(f64, f64)> {
    let (_, events) = stats.split_once("sched:sched_switch stats:")?;
    let counts = |label: &'static str| {
        events.lines().filter_map(move |line| {
            line.trim().strip_prefix(label)?.split_whitespace().next()?.parse::<f64>().ok()
        })
    };
    let lost = counts("LOST_SAMPLES events:").fold(0.0, |sum, count| sum + count);
    Some((counts("SAMPLE events:").next()?, lost))
}

/// wprof launches no command, so a shell starts it, waits until it says that it runs, and stops it.
fn wprof(bench: &BenchEnv) -> Result<Command> {
    const SCRIPT: &str = r#"shift; mkfifo "$0/said"
        wprof --no-stacks -n pingpong -d 1h -D "$0/data" -T "$0/trace" > "$0/said" 2>&1 &
        wprof=$!; exec 3< "$0/said"
        until case $line in *Running*) ;; *) false ;; esac; do read -r line <&3 || exit; done
        "$@" 3<&-; kill -INT $wprof; cat <&3 > "$0/log"; wait $wprof"#;
    paths::empty(&bench.scratch)?;
    let mut shell = Command::new("sh");
    shell.args(["-c", SCRIPT]).arg(&bench.scratch);
    Ok(shell)
}

fn inspect_wprof(bench: &BenchEnv) -> Result<Recording> {
    let log = fs::read_to_string(bench.scratch.join("log"))?;
    let dropped = log.split_once("Drops (TOTAL): ").and_then(|it| it.1.split(' ').next());
    let bytes = bench.scratch.join("trace").metadata()?.len() as f64;
    Ok(Recording { bytes, switches: None, lost: dropped.map_or(Ok(0.0), str::parse)? })
}
