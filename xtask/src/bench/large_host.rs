//! A host of 192 CPUs, simulated: `tracer-recorder/src/record/replay.rs`, and as many rings as it would have.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::bench_env::{BenchEnv, MIB, WorkloadOutput};
use super::stats::spread;
use crate::command::Run;
use crate::table;

const RUNS: usize = 5;
const SWITCHES: u32 = 20_000_000;
/// These are the number of CPUs, and in KiB each one's BPF ring, switch ring, and perf rings for
/// mappings and samples.
const RINGS: [&str; 5] = ["192", "512", "160", "256", "1024"];

type Metric = (&'static str, fn(&dyn Fn(&str) -> f64) -> f64);

const METRICS: [Metric; 10] = [
    ("capture and merge, ns a record", |it| it("capture") / it("records")),
    ("model and writer, ns a record", |it| it("model") / it("records")),
    ("encoding threads, ns a record", |it| it("encoders") / it("records")),
    ("million records a second of CPU", |it| {
        1e3 * it("records") / (it("capture") + it("model") + it("encoders"))
    }),
    ("the same, of the busiest thread", |it| 1e3 * it("records") / it("model")),
    ("the same, of wall time, generator included", |it| 1e3 * it("records") / it("wall")),
    ("bytes a record", |it| it("bytes") / it("records")),
    ("peak memory with all batches in use, MiB", |it| it("max_rss") / MIB),
    ("the kernel's rings, MiB", |it| it("ring_bytes") / MIB),
    ("making those, ms", |it| it("ring_time") / 1e6),
];

/// `tests` is the unit tests' program, built for release.
pub fn run(bench: &BenchEnv, tests: &Path) -> Result<()> {
    println!("\nlarge-host: {SWITCHES} generated switches, {RUNS} runs; median (quartiles)");
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let mut replay = Command::new("env");
        replay.arg(format!("TRACER_REPLAY_SWITCHES={SWITCHES}")).arg(tests);
        let output = replay.args(["record::replay", "--nocapture"]).read()?;
        let rings = Command::new(bench.program("rings")).args(RINGS).read()?;
        runs.push(WorkloadOutput::parse(&(output + &rings)));
    }
    let row = |(title, metric): Metric| {
        let of =
            |run: &WorkloadOutput| metric(&|name| run.get(name).map_or(f64::NAN, |it| it as f64));
        vec![title.into(), spread(&Vec::from_iter(runs.iter().map(of)))]
    };
    print!("{}", table::render(&METRICS.map(row)));
    Ok(())
}
