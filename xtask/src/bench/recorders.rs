//! The recorders that are compared. A new peer is one more entry in [`ALL`].

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::lab::{Lab, bytes_below};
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
    pub switches: f64,
    /// Records of any kind that the recorder says it lost.
    pub lost: f64,
}

/// tracer, then its peers.
pub const ALL: [Recorder; 2] = [
    Recorder { name: "tracer", command: Lab::record, inspect: inspect_tracer },
    Recorder { name: "perf", command: perf, inspect: inspect_perf },
];

fn inspect_tracer(lab: &Lab) -> Result<Recording> {
    let switches =
        "FROM 'runs/*.parquet' SELECT count(*) WHERE end_state NOT IN ('running', 'unknown')";
    Ok(Recording {
        bytes: bytes_below(&lab.trace())?,
        switches: lab.count(switches)?,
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
    Ok(Recording { bytes: data.metadata()?.len() as f64, switches, lost })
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
