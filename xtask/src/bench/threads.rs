//! One process with very many live threads.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::bench_env::{BenchEnv, MIB};
use crate::table;

const START_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
enum Made {
    Before,
    During,
}

pub fn run(bench: &BenchEnv, count: u32) -> Result<()> {
    println!("\nthreads: {count} besides the main one, under -p");
    let header = ["made", "start, ms", "peak memory, MiB", "CPU, ms", "in tasks", "lost"];
    let rows = [
        header.map(String::from).into(),
        record(bench, count, Made::Before)?,
        record(bench, count, Made::During)?,
    ];
    print!("{}", table::render(&rows));
    Ok(())
}

fn record(bench: &BenchEnv, count: u32, made: Made) -> Result<Vec<String>> {
    let mut workload = Command::new(bench.program("threads"))
        .arg(count.to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let pid = workload.id();
    if made == Made::Before {
        start_threads(&mut workload)?;
    }

    let mut command = bench.record()?;
    let start = Instant::now();
    let mut recorder = command.args(["-p", &pid.to_string()]).spawn()?;
    while !bench.trace().join("manifest.json").exists() {
        ensure!(recorder.try_wait()?.is_none(), "the recorder exited before it was live");
        ensure!(start.elapsed() < START_LIMIT, "the recorder was not live after {START_LIMIT:?}");
        thread::sleep(Duration::from_millis(1));
    }
    let start = start.elapsed();

    if made == Made::During {
        start_threads(&mut workload)?;
    }
    // Waiting closes the workload's input, which ends it, and with it the recording.
    ensure!(workload.wait()?.success(), "the workload failed");
    ensure!(recorder.wait()?.success(), "the recorder failed");

    let found = bench.count(&format!(
        "FROM 'tasks/*.parquet' SELECT count(DISTINCT thread_id) WHERE pid = {pid}"
    ))?;
    let expected = f64::from(count) + 1.0;
    ensure!(found == expected, "tasks holds {found} of the {expected} threads");
    bench.check()?;
    Ok(vec![
        if made == Made::Before { "before recording" } else { "while recording" }.into(),
        start.as_millis().to_string(),
        format!("{:.1}", bench.cost("max_rss")? / MIB),
        format!("{:.0}", bench.cost("cpu_dur")? / 1e6),
        found.to_string(),
        bench.cost("lost")?.to_string(),
    ])
}

fn start_threads(workload: &mut Child) -> Result<()> {
    workload.stdin.as_mut().context("no pipe")?.write_all(&[0])?;
    let answer = workload.stdout.as_mut().context("no pipe")?.read_exact(&mut [0]);
    answer.context("the workload could not start its threads")
}
