//! Measures whether the recorder and every reader take time and memory in proportion to the job.
//!
//! `recording` records one workload at two sizes, and this file runs each reader on both traces and
//! compares the costs. `containers` stages the cgroups and state files for one of those workloads.

mod containers;
mod recording;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::recording::Recorded;
use super::bench_env::{BenchEnv, MIB, WorkloadOutput};
use super::stats::{in_turns, median};
use crate::{paths, table};

const FACTOR: u32 = 10;
/// At [`FACTOR`] times the size, nothing may take more than this many times as long.
const MAX_RATIO: f64 = 12.0;

const VIEWS: &str = "container pod process thread tree function counter call mark reason wait";
const EXPORTS: &str = "perfetto chrome pprof folded flamegraph";
/// These readers run as well. Each is given the trace as its last argument.
const READERS: [&str; 13] = [
    "report",
    "report --html OUT",
    "explain --tid PID",
    "explain --tid PID --format json",
    "explain --slowest step",
    "neighbors",
    "neighbors --by process --format json",
    "diff TRACE",
    "check",
    "query SQL",
    "compact -o OUT",
    "symbolize -o OUT",
    "redact -o OUT",
];
const SQL: &str = "FROM cpu_by_process LIMIT 10";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Dimension {
    /// One after another, each with an exec
    Processes,
    /// Processes that are all runnable at once
    Runnable,
    /// Living children of one parent
    Wide,
    /// Each process waits for its child
    Deep,
    /// Of one process, all runnable at once
    Threads,
    /// Executable ones in one process, of a tenth as many files
    Mappings,
    /// Each with a process, all runnable at once
    Containers,
    /// Of --rotate 100ms
    Parts,
}

impl Dimension {
    fn name(self) -> String {
        self.to_possible_value().map_or(String::new(), |value| value.get_name().into())
    }

    /// Returns the smaller of the two sizes. The larger fits the kernel's default limits on tasks
    /// and mappings.
    fn size(self) -> u32 {
        match self {
            Self::Processes | Self::Runnable | Self::Wide | Self::Threads => 1000,
            Self::Deep => 500,
            Self::Mappings => 6000,
            Self::Containers => 300,
            Self::Parts => 20,
        }
    }
}

/// The time and the peak memory of one run of a recording stage or a reader.
#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    mib: f64,
}

impl Cost {
    /// Returns the CPU time, which other work on the machine disturbs least.
    fn of(figures: &WorkloadOutput) -> Result<Self> {
        let (cpu, memory) = (figures.get("all_cpu")?, figures.get("max_rss")?);
        Ok(Self { seconds: cpu as f64 / 1e9, mib: memory as f64 / MIB })
    }
}

pub fn run(bench: &BenchEnv, only: Option<Dimension>, size: Option<u32>, runs: u32) -> Result<()> {
    let mut over = Vec::new();
    for &dimension in only.as_ref().map_or(Dimension::value_variants(), std::slice::from_ref) {
        let small = size.unwrap_or(dimension.size());
        over.extend(compare(bench, dimension, [small, small.saturating_mul(FACTOR)], runs)?);
    }
    ensure!(over.is_empty(), "over {MAX_RATIO} times as much: {}", over.join("; "));
    println!("\nnothing takes over {MAX_RATIO} times the time or the memory");
    Ok(())
}

/// A row of the table: what ran, and its runs at each size.
type Row = (String, [Vec<Cost>; 2]);

/// Prints a table, and returns what is over the limit.
fn compare(
    bench: &BenchEnv,
    dimension: Dimension,
    sizes: [u32; 2],
    runs: u32,
) -> Result<Vec<String>> {
    // A reader has little fixed cost, so noise brings it nearer to the limit.
    let (name, [small, large], readings) = (dimension.name(), sizes, 2 * runs - 1);
    println!(
        "\nscaling: {name}, {small} and {large}; median of {runs} recordings, {readings} readings"
    );
    // Each recording empties the scratch directory.
    let kept = tempfile::tempdir_in(bench.scratch.join(".."))?;
    let mut traces = ["small", "large"].map(|name| (kept.path().join(name), 0));
    let mut measured = Vec::from_iter(recording::STAGES.map(|it| (it.into(), Default::default())));
    let mut lost = [0.0f64; 2];
    for side in in_turns(2, runs) {
        let Recorded { pid, costs } = recording::record(bench, dimension, sizes[side])?;
        measured
            .iter_mut()
            .zip(costs)
            .for_each(|(row, cost): (&mut Row, _)| row.1[side].push(cost));
        lost[side] = lost[side].max(bench.cost("lost")?);
        paths::empty(&traces[side].0)?;
        fs::rename(bench.trace(), &traces[side].0)?;
        traces[side].1 = pid;
    }
    for line in readers() {
        let mut costs = [Vec::new(), Vec::new()];
        for side in in_turns(2, readings) {
            costs[side].push(read(bench, &line, &traces[side].0, traces[side].1)?);
        }
        measured.push((line.replace(" -o OUT", "").replace(" OUT", ""), costs));
    }

    let titles = ["", "CPU seconds", "at ten times", "ratio", "MiB", "at ten times", "ratio", ""];
    let (mut rows, mut over) = (vec![titles.map(String::from).into()], Vec::new());
    for (what, costs) in &measured {
        let (mut row, mut is_over) = (vec![what.clone()], false);
        for (figure, decimals) in [((|it| it.seconds) as fn(Cost) -> f64, 3), (|it| it.mib, 0)] {
            let [less, more] =
                costs.each_ref().map(|side| median(side.iter().copied().map(figure)));
            let cells = [(less, decimals), (more, decimals), (more / less, 1)];
            row.extend(cells.map(|(it, decimals)| {
                if it.is_nan() { "-".into() } else { format!("{it:.decimals$}") }
            }));
            is_over |= more / less > MAX_RATIO;
        }
        row.push(if is_over { "OVER" } else { "ok" }.into());
        over.extend(is_over.then(|| format!("{name}: {what}")));
        rows.push(row);
    }
    print!("{}", table::render(&rows));
    println!("records lost, at most: {} and {}", lost[0], lost[1]);
    Ok(over)
}

fn readers() -> impl Iterator<Item = String> {
    let views = VIEWS.split(' ').map(|view| format!("report --by {view} --format json"));
    let exports = EXPORTS.split(' ').map(|format| {
        let time = if ["perfetto", "chrome"].contains(&format) { "" } else { " --time wall" };
        format!("export --format {format}{time} -o OUT")
    });
    READERS.map(String::from).into_iter().chain(views).chain(exports)
}

/// `pid` is the workload's.
fn read(bench: &BenchEnv, line: &str, trace: &Path, pid: u32) -> Result<Cost> {
    let place = tempfile::tempdir_in(&bench.scratch)?;
    let mut tracer = Command::new("sh");
    tracer.args(["-c", r#"exec "$@" > "$0""#]).arg(place.path().join("printed"));
    tracer.arg(&bench.tracer).args(line.split(' ').map(|word| match word {
        "OUT" => place.path().join("out"),
        "TRACE" => trace.into(),
        "PID" => pid.to_string().into(),
        "SQL" => SQL.into(),
        word => word.into(),
    }));
    Cost::of(&bench.measure_quietly(tracer.arg(trace))?)
}
