//! The nanoseconds that each recorder spends in the scheduler's tracepoints, beside an empty program.

use std::process::Command;

use anyhow::Result;

use super::bench_env::{BenchEnv, WorkloadOutput};
use super::recorders;
use super::stats::{in_turns, median, ratio, spread};
use crate::table;

const ROUND_TRIPS: u32 = 50_000;
/// This list matches the one in `xtask/workloads/bpf.h`.
pub const TRACEPOINTS: [&str; 3] = ["sched_waking", "sched_switch", "sched_exit_tp"];

/// Returns for each tracepoint the mean time of an event by `stopwatch.c`, and how many there were.
pub fn timed(figures: &WorkloadOutput) -> Result<Vec<(f64, f64)>> {
    let of = |name| {
        let events = figures.get(&format!("{name} events"))? as f64;
        Ok((figures.get(name)? as f64 / events.max(1.0), events))
    };
    TRACEPOINTS.into_iter().map(of).collect()
}

pub fn run(bench: &BenchEnv, runs: u32) -> Result<()> {
    println!("\nevents: ns in a tracepoint, {runs} runs of the ping-pong; median (quartiles)");
    let (recorders, stopwatch) = (recorders::available(), bench.program("stopwatch"));
    let time = |between: Command| {
        let mut command = Command::new(&stopwatch);
        command.arg(between.get_program()).args(between.get_args()).arg("--").arg(&stopwatch);
        timed(&bench.measure(command.arg(bench.program("pingpong")).arg(ROUND_TRIPS.to_string()))?)
    };
    let mut names = vec!["an empty program"];
    names.extend(recorders.iter().map(|recorder| recorder.name));
    // Each recorder has a figure for each tracepoint, and then their sum for one switch.
    let mut times = vec![vec![Vec::new(); TRACEPOINTS.len() + 1]; names.len()];
    for index in in_turns(names.len(), runs) {
        let own = time(Command::new("env"))?;
        let with = time(match index.checked_sub(1) {
            Some(recorder) => (recorders[recorder].command)(bench)?,
            None => Command::new(bench.program("floor")),
        })?;
        let added = Vec::from_iter(with.iter().zip(own).map(|(with, own)| with.0 - own.0));
        let all: f64 = added.iter().zip(&with).map(|(added, (_, events))| added * events).sum();
        let row = added.into_iter().chain([all / with[1].1]);
        times[index].iter_mut().zip(row).for_each(|(times, time)| times.push(time));
    }
    let titles = [""].into_iter().chain(TRACEPOINTS).chain(["all, a switch", "tracer / it"]);
    let mut rows = vec![titles.map(String::from).collect()];
    let all = |index: usize| median(times[index][TRACEPOINTS.len()].iter().copied());
    for (index, name) in names.iter().enumerate() {
        let cells = times[index].iter().map(|times| spread(times));
        let cells = cells.chain([ratio(all(1), all(index))]);
        rows.push([name.to_string()].into_iter().chain(cells).collect());
    }
    print!("{}", table::render(&rows));
    Ok(())
}
