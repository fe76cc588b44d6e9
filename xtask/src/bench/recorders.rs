//! The recorders that are compared: tracer, and whichever of its peers are on PATH.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::lab::{Lab, bytes_below, on_path};
use crate::command::Run;
use crate::paths;

pub struct Recorder {
    pub name: &'static str,
    /// Makes ready, and gives the words that go before a command to record its scheduling.
    pub command: fn(&Lab) -> Result<Command>,
    /// Reads back what that left.
    pub inspect: fn(&Lab) -> Result<Recording>,
}

#[derive(Default)]
pub struct Recording {
    pub bytes: f64,
    /// `None` if the recorder cannot say.
    pub switches: Option<f64>,
    /// Records of any kind that the recorder says it lost.
    pub lost: f64,
}

const ALL: [Recorder; 3] = [
    Recorder { name: "tracer", command: Lab::record, inspect: inspect_tracer },
    Recorder { name: "perf", command: perf, inspect: inspect_perf },
    Recorder { name: "wprof", command: wprof, inspect: inspect_wprof },
];

/// tracer, then its peers. wprof records only a program that is named `pingpong`.
pub fn available() -> Vec<&'static Recorder> {
    ALL.iter().filter(|it| it.name == "tracer" || on_path(it.name)).collect()
}

fn inspect_tracer(lab: &Lab) -> Result<Recording> {
    let switches =
        "FROM 'runs/*.parquet' SELECT count(*) WHERE end_state NOT IN ('running', 'unknown')";
    Ok(Recording {
        bytes: bytes_below(&lab.trace())?,
        switches: Some(lab.count(switches)?),
        lost: lab.cost("lost")?,
    })
}

pub fn perf(lab: &Lab) -> Result<Command> {
    paths::empty(&lab.scratch)?;
    // The benchmarks have a mount namespace of their own.
    if !Path::new("/sys/kernel/tracing/events").exists() {
        Command::new("mount").args(["-t", "tracefs", "tracefs", "/sys/kernel/tracing"]).run()?;
    }
    let mut perf = Command::new("perf");
    perf.args(["record", "-q", "--no-buildid-cache"])
        .args(["-e", "sched:sched_switch", "-e", "sched:sched_waking", "-o"])
        .arg(lab.scratch.join("perf.data"));
    Ok(perf)
}

fn inspect_perf(lab: &Lab) -> Result<Recording> {
    let data = lab.scratch.join("perf.data");
    let stats = Command::new("perf").args(["report", "--stats", "-i"]).arg(&data).read()?;
    let (switches, lost) =
        perf_counts(&stats).context("`perf report --stats` shows no switches")?;
    Ok(Recording { bytes: data.metadata()?.len() as f64, switches: Some(switches), lost })
}

/// Switches recorded, and samples lost. Only under an event's own heading does `LOST_SAMPLES`
/// count samples; in the totals above it counts notices.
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

/// It launches no command, so a shell starts it, waits until it says that it runs, and stops it.
fn wprof(lab: &Lab) -> Result<Command> {
    const SCRIPT: &str = r#"shift; mkfifo "$0/said"
        wprof --no-stacks -n pingpong -d 1h -D "$0/data" -T "$0/trace" > "$0/said" 2>&1 &
        wprof=$!; exec 3< "$0/said"
        until case $line in *Running*) ;; *) false ;; esac; do read -r line <&3 || exit; done
        "$@" 3<&-; kill -INT $wprof; cat <&3 > "$0/log"; wait $wprof"#;
    paths::empty(&lab.scratch)?;
    let mut shell = Command::new("sh");
    shell.args(["-c", SCRIPT]).arg(&lab.scratch);
    Ok(shell)
}

fn inspect_wprof(lab: &Lab) -> Result<Recording> {
    let log = fs::read_to_string(lab.scratch.join("log"))?;
    let dropped = log.split_once("Drops (TOTAL): ").and_then(|it| it.1.split(' ').next());
    let bytes = lab.scratch.join("trace").metadata()?.len() as f64;
    Ok(Recording { bytes, switches: None, lost: dropped.map_or(Ok(0.0), str::parse)? })
}
