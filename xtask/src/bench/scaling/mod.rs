//! Whether the recorder and every reader take time and memory in step with the job.

mod containers;
mod recording;

use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::lab::{Figures, Lab, MIB};
use super::stats::{in_turns, median};
use crate::table;

const FACTOR: u32 = 10;
/// At [`FACTOR`] times the size, nothing may take more than this many times as long.
const MAX_RATIO: f64 = 12.0;

const VIEWS: &str = "container pod process thread tree function counter call mark reason wait";
const EXPORTS: &str = "perfetto chrome pprof folded flamegraph";
/// Besides those. Each is given the trace last.
const READERS: [&str; 12] = [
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

    /// The smaller of the two. The larger fits the kernel's default limits on tasks and mappings.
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

/// What one run of one thing took.
#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    mib: f64,
}

impl Cost {
    /// Its CPU time, which other work on the machine disturbs least.
    fn of(figures: &Figures) -> Result<Self> {
        let (cpu, memory) = (figures.get("all_cpu")?, figures.get("max_rss")?);
        Ok(Self { seconds: cpu as f64 / 1e9, mib: memory as f64 / MIB })
    }
}

pub fn run(lab: &Lab, only: Option<Dimension>, size: Option<u32>, runs: u32) -> Result<()> {
    let mut over = Vec::new();
    for &dimension in only.as_ref().map_or(Dimension::value_variants(), std::slice::from_ref) {
        let small = size.unwrap_or(dimension.size());
        over.extend(compare(lab, dimension, [small, small.saturating_mul(FACTOR)], runs)?);
    }
    ensure!(over.is_empty(), "over {MAX_RATIO} times as much: {}", over.join("; "));
    println!("\nnothing takes over {MAX_RATIO} times the time or the memory");
    Ok(())
}

/// Prints a table, and returns what is over the limit.
fn compare(lab: &Lab, dimension: Dimension, sizes: [u32; 2], runs: u32) -> Result<Vec<String>> {
    let (name, [small, large]) = (dimension.name(), sizes);
    println!("\nscaling: {name}, {small} and {large}; median of {runs} runs");
    let (mut turns, mut lost) = ([Vec::new(), Vec::new()], [0.0f64; 2]);
    for side in in_turns(2, runs) {
        let recorded = recording::record(lab, dimension, sizes[side])?;
        lost[side] = lost[side].max(lab.cost("lost")?);
        turns[side].push([recorded.costs, read(lab, recorded.pid)?].concat());
    }

    let titles = ["", "CPU seconds", "at ten times", "ratio", "MiB", "at ten times", "ratio", ""];
    let (mut rows, mut over) = (vec![titles.map(String::from).into()], Vec::new());
    for (index, (what, _)) in turns[0][0].iter().enumerate() {
        let (mut row, mut is_over) = (vec![what.clone()], false);
        for (figure, decimals) in [((|it| it.seconds) as fn(Cost) -> f64, 3), (|it| it.mib, 0)] {
            let [less, more] =
                turns.each_ref().map(|side| median(side.iter().map(|turn| figure(turn[index].1))));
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

/// Runs every reader on the latest recording.
fn read(lab: &Lab, pid: u32) -> Result<Vec<(String, Cost)>> {
    let views = VIEWS.split(' ').map(|view| format!("report --by {view} --format json"));
    let exports = EXPORTS.split(' ').map(|format| {
        let time = if ["perfetto", "chrome"].contains(&format) { "" } else { " --time wall" };
        format!("export --format {format}{time} -o OUT")
    });
    let measure = |line: String| {
        let place = tempfile::tempdir_in(&lab.scratch)?;
        let mut tracer = Command::new("sh");
        tracer.args(["-c", r#"exec "$@" > "$0""#]).arg(place.path().join("printed"));
        tracer.arg(&lab.tracer).args(line.split(' ').map(|word| match word {
            "OUT" => place.path().join("out"),
            "TRACE" => lab.trace(),
            "PID" => pid.to_string().into(),
            "SQL" => SQL.into(),
            word => word.into(),
        }));
        let cost = Cost::of(&lab.measure_quietly(tracer.arg(lab.trace()))?)?;
        Ok((line.replace(" -o OUT", "").replace(" OUT", ""), cost))
    };
    READERS.map(String::from).into_iter().chain(views).chain(exports).map(measure).collect()
}
