//! What the class `disk` adds to a disk request.

use std::process::Command;

use anyhow::{Result, ensure};

use super::bench_env::{BenchEnv, WorkloadOutput};
use super::stats::{in_turns, spread};
use crate::command::Run;

/// The runs are many and short, since a machine's speed drifts by more than the effect within seconds.
const ROUNDS_A_RUN: u32 = 5;
const READS: u32 = 10_000;
/// A read also makes context switches, so `sched` is measured with `disk` and without.
const CLASSES: [Option<&str>; 4] =
    [None, Some("disk"), Some("sched,samples,wait-stacks"), Some("sched,samples,wait-stacks,disk")];

pub fn run(bench: &BenchEnv, runs: u32) -> Result<()> {
    let rounds = runs * ROUNDS_A_RUN;
    println!("\ndisk: {rounds} runs of {READS} direct reads of a loop device; median (quartiles)");
    let mut times = CLASSES.map(|_| Vec::new());
    for index in in_turns(CLASSES.len(), rounds) {
        times[index].push(read(bench, CLASSES[index])?);
    }
    let [bare, only, others, all] = &times;
    let added = |with: &[f64], without: &[f64]| {
        spread(&Vec::from_iter(with.iter().zip(without).map(|(with, without)| with - without)))
    };
    println!("bare read, ns: {}", spread(bare));
    println!("added by --classes disk, ns: {}", added(only, bare));
    println!("added by disk to the other default classes, ns: {}", added(all, others));
    Ok(())
}

/// Returns the time of one read when nothing disturbs it.
fn read(bench: &BenchEnv, classes: Option<&str>) -> Result<f64> {
    let mut command = Command::new(bench.program("reads"));
    if let Some(classes) = classes {
        command = bench.record()?;
        command.args(["--classes", classes, "--"]).arg(bench.program("reads"));
    }
    let figures = WorkloadOutput::parse(&command.arg(READS.to_string()).read()?);
    if classes.is_some_and(|it| it.ends_with("disk")) {
        let rows =
            bench.count("FROM 'disk_io/*.parquet' SELECT count(*) WHERE device LIKE 'loop%'")?;
        ensure!(rows >= 0.99 * f64::from(READS), "the trace has {rows} of {READS} requests");
    }
    Ok(figures.get("undisturbed")? as f64)
}
