//! How fast a large trace is read, beside `perf sched latency` on the same workload.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::bench_env::{BenchEnv, MIB, on_path};
use super::recorders;
use super::stats::median;
use crate::table;

const RUNS: usize = 3;

pub fn run(bench: &BenchEnv, switches: u32) -> Result<()> {
    println!(
        "\nreaders: {switches} switches of the ping-pong, and a tenth as many; median of {RUNS} runs"
    );
    let record = |mut recorder: Command, switches: u32| {
        bench.measure(
            recorder.arg("--").arg(bench.program("pingpong")).arg((switches / 2).to_string()),
        )
    };
    // Each recording empties the scratch directory.
    let kept = tempfile::tempdir_in(bench.scratch.join(".."))?;
    let [large, small, perf_data] =
        ["large", "small", "perf.data"].map(|name| kept.path().join(name));
    for (path, switches) in [(&large, switches), (&small, switches / 10)] {
        record(bench.record()?, switches)?;
        ensure!(bench.cost("lost")? == 0.0, "tracer lost records");
        fs::rename(bench.trace(), path)?;
    }
    let mut readers = vec![("perf sched latency", Vec::new())];
    if on_path("perf") {
        record(recorders::perf(bench)?, switches)?;
        fs::rename(bench.scratch.join("perf.data"), &perf_data)?;
        let mut perf = Command::new("perf");
        perf.args(["sched", "latency", "-i"]).arg(&perf_data);
        readers[0].1.push(perf);
    }
    for line in ["report", "neighbors", "explain", "explain --at 2s", "report --from 1s --to 2s"] {
        let tracer = |trace: &Path| {
            let mut tracer = Command::new(&bench.tracer);
            tracer.args(line.split(' ')).arg(trace);
            tracer
        };
        readers.push((line, vec![tracer(&large), tracer(&small)]));
    }
    let mut turns = Vec::from_iter(readers.iter().map(|_| [Vec::new(), Vec::new()]));
    for _ in 0..RUNS {
        for ((_, commands), turns) in readers.iter().zip(&mut turns) {
            for (command, turns) in commands.iter().zip(turns) {
                let figures = bench.measure_quietly(command)?;
                let time = figures.get("exited")? - figures.get("spawned")?;
                let (cpu, memory) = (figures.get("all_cpu")?, figures.get("max_rss")?);
                turns.push([time as f64 / 1e9, cpu as f64 / 1e9, memory as f64 / MIB]);
            }
        }
    }
    let middle = |turns: &Vec<[f64; 3]>| [0, 1, 2].map(|at| median(turns.iter().map(|it| it[at])));
    let peer = middle(&turns[0][0])[0];
    let titles =
        ["", "seconds", "of perf's", "CPU seconds", "MiB", "times a tenth's", "a tenth's MiB"];
    let mut rows = vec![titles.map(String::from).into()];
    for ((title, _), [large, small]) in readers.iter().zip(&turns) {
        let ([time, cpu, memory], [less_time, _, less_memory]) = (middle(large), middle(small));
        let cells = [time, time / peer, cpu, memory, time / less_time, less_memory];
        let cells = cells.map(|it| if it.is_nan() { "-".into() } else { format!("{it:.2}") });
        rows.push([title.to_string()].into_iter().chain(cells).collect());
    }
    print!("{}", table::render(&rows));
    Ok(())
}
