//! What the stacks of CPython, HotSpot and V8 cost their programs and the recorder, beside py-spy.

use std::process::Command;

use anyhow::Result;

use super::bench_env::{BenchEnv, MIB, on_path};
use super::stats::{in_turns, median, spread};
use crate::{paths, table};

const HZ: u32 = 99;
/// A loss of 1% drowns in the noise, so it is measured at this many times the rate and divided.
const MAGNIFIED: u32 = 50;
/// A recorder's CPU time is taken over this many seconds, since its start would dominate fewer.
const SECONDS: u32 = 10;
/// The time of a round needs only this many.
const ROUND_SECONDS: u32 = 2;

/// Each workload is its interpreter and a file in `xtask/workloads`.
const WORKLOADS: [(&str, &str); 3] =
    [("/usr/bin/python3", "deep.py"), ("java", "Deep.java"), ("node", "deep.js")];

#[derive(Clone, Copy, PartialEq)]
enum Profiler {
    None,
    Tracer,
    Magnified,
    PySpy,
}

#[derive(Default)]
struct Runs {
    /// The median time of one round of the work, in nanoseconds.
    round: Vec<f64>,
    recorder_cpu: Vec<f64>,
    recorder_memory: Vec<f64>,
    complete: Vec<f64>,
}

pub fn run(bench: &BenchEnv, runs: u32) -> Result<()> {
    println!("\nruntimes: {SECONDS} s under 25 functions at {HZ} Hz, {runs} runs");
    let titles =
        ["", "program's time, %", "recorder, ms", "py-spy, ms", "recorder, MiB", "complete, %"];
    let mut rows = vec![Vec::from(titles.map(String::from))];
    for (interpreter, file) in WORKLOADS {
        let mut profilers = vec![Profiler::None, Profiler::Tracer, Profiler::Magnified];
        profilers.extend((file.ends_with(".py") && on_path("py-spy")).then_some(Profiler::PySpy));
        let mut all: [Runs; 4] = Default::default();
        for index in in_turns(profilers.len(), runs) {
            measure(bench, profilers[index], (interpreter, file), &mut all[index])?;
        }
        let [alone, ours, magnified, theirs] = all;
        let loss =
            |(with, without): (&f64, &f64)| 100.0 * (with / without - 1.0) / f64::from(MAGNIFIED);
        let losses = Vec::from_iter(magnified.round.iter().zip(&alone.round).map(loss));
        rows.push(vec![
            file.into(),
            format!("{:.2}", median(losses)),
            spread(&ours.recorder_cpu),
            spread(&theirs.recorder_cpu),
            format!("{:.0}", median(ours.recorder_memory)),
            format!("{:.1}", median(ours.complete)),
        ]);
    }
    print!("{}", table::render(&rows));
    Ok(())
}

fn measure(
    bench: &BenchEnv,
    profiler: Profiler,
    (interpreter, file): (&str, &str),
    runs: &mut Runs,
) -> Result<()> {
    let mut command = match profiler {
        Profiler::None => Command::new("env"),
        Profiler::Tracer | Profiler::Magnified => {
            let rate = if profiler == Profiler::Tracer { HZ } else { HZ * MAGNIFIED };
            let mut tracer = bench.record()?;
            tracer.args(["-e", "cpu-clock", "-F", &rate.to_string()]);
            tracer
        }
        // Like tracer's, these stacks have the native frames too.
        Profiler::PySpy => {
            let mut spy = Command::new("py-spy");
            spy.args(["record", "--native", "--format", "raw", "--rate", &HZ.to_string(), "-o"]);
            spy.arg(bench.scratch.join("profile"));
            spy
        }
    };
    command.args(["--", interpreter]).arg(paths::root().join("xtask/workloads").join(file));
    let is_timing_rounds = matches!(profiler, Profiler::None | Profiler::Magnified);
    command.arg(if is_timing_rounds { ROUND_SECONDS } else { SECONDS }.to_string());
    let figures = bench.measure_quietly(&command)?;
    runs.round.push(figures.get("round")? as f64);
    if profiler == Profiler::PySpy {
        runs.recorder_cpu.push((figures.get("all_cpu")? - figures.get("own_cpu")?) as f64 / 1e6);
    }
    if profiler == Profiler::Tracer {
        runs.recorder_cpu.push(bench.cost("cpu_dur")? / 1e6);
        runs.recorder_memory.push(bench.cost("max_rss")? / MIB);
        runs.complete.push(bench.count(
            "FROM 'samples/*.parquet' LEFT JOIN 'stacks/*.parquet' USING (stack_id) \
             SELECT 100 * count(*) FILTER (complete) / count(*)",
        )?);
    }
    Ok(())
}
