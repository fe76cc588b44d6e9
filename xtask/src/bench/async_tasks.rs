//! What `--async` adds to a task switch and to a Go HTTP server, beside Go's own tracer.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::bench_env::{BenchEnv, bytes_below};
use super::requests::Server;
use super::stats::{in_turns, median, ratio, spread};
use crate::command::{self, Run, cargo};
use crate::{paths, table};

const SWITCHES: u32 = 200_000;
const RATE: u32 = 5000;
/// A run lasts for one flush of the recorder.
const REQUESTS: u32 = 3 * RATE;

const MANIFEST: &str = r#"[package]
name = "tokio-tasks"
edition = "2024"
[[bin]]
name = "tokio-tasks"
path = "tasks.rs"
[dependencies]
tokio = { version = "1", features = ["rt", "sync"] }
[workspace]
"#;

#[derive(Clone, Copy, PartialEq)]
enum Recorder {
    None,
    Defaults,
    Async,
    GoTracer,
}

/// Only Go has the last.
const RECORDERS: [(&str, Recorder); 4] = [
    ("no recorder", Recorder::None),
    ("tracer", Recorder::Defaults),
    ("tracer --async", Recorder::Async),
    ("runtime/trace", Recorder::GoTracer),
];

/// Builds `go-tasks` and `tokio-tasks`, which takes the user's own compilers.
pub fn build(programs: &Path) -> Result<()> {
    let sources = paths::root().join("xtask/workloads");
    let mut go = Command::new("go");
    go.env("GOPROXY", "off").args(["build", "-o"]).arg(programs.join("go-tasks"));
    go.arg(sources.join("tasks.go")).run()?;

    // With the workspace's lock file, these are crates that building tracer has already downloaded.
    let package = programs.join("tokio");
    fs::create_dir_all(&package)?;
    fs::copy(paths::root().join("Cargo.lock"), package.join("Cargo.lock"))?;
    fs::copy(sources.join("tasks.rs"), package.join("tasks.rs"))?;
    fs::write(package.join("Cargo.toml"), MANIFEST)?;
    let mut cargo = cargo();
    cargo.current_dir(&package).args(["build", "--release", "--offline", "--target-dir=target"]);
    let [program] = command::build(&mut cargo, ["tokio-tasks"])?;
    fs::copy(program, programs.join("tokio-tasks"))?;
    Ok(())
}

pub fn run(bench: &BenchEnv, runs: u32) -> Result<()> {
    let version = Command::new("go").arg("version").arg(bench.program("go-tasks")).read()?;
    let version = version.split_whitespace().next_back().unwrap_or_default();
    println!("\nasync: {runs} runs, with {version}; median (quartiles)");
    let titles = ["ns", "undisturbed", "the recorder's CPU, ns", "bytes"];
    compare("a goroutine switch", titles, 4, runs, |it| switch(bench, "go-tasks", it))?;
    compare("a tokio task switch", titles, 3, runs, |it| switch(bench, "tokio-tasks", it))?;
    let titles = ["its CPU, % of a core", "the recorder's", "both", "bytes a request"];
    compare("net/http at 5,000 a second", titles, 4, runs, |it| serve(bench, it))
}

/// Prints the figures under the first `count` recorders, and the first figure's share of the bare one.
fn compare(
    title: &str,
    titles: [&str; 4],
    count: usize,
    runs: u32,
    measure: impl Fn(Recorder) -> Result<[f64; 4]>,
) -> Result<()> {
    let mut figures = RECORDERS.map(|_| titles.map(|_| Vec::new()));
    for index in in_turns(count, runs) {
        let row = measure(RECORDERS[index].1)?;
        figures[index].iter_mut().zip(row).for_each(|(all, figure)| all.push(figure));
    }
    let heading = [title].into_iter().chain(titles).chain(["the first / no recorder"]);
    let mut rows = vec![Vec::from_iter(heading.map(String::from))];
    for ((name, _), own) in RECORDERS.iter().zip(&figures).take(count) {
        let share = ratio(median(own[0].clone()), median(figures[0][0].clone()));
        let cells = own.iter().map(|all| spread(all));
        rows.push([name.to_string()].into_iter().chain(cells).chain([share]).collect());
    }
    println!("{}", table::render(&rows));
    Ok(())
}

impl Recorder {
    fn is_ours(self) -> bool {
        matches!(self, Self::Defaults | Self::Async)
    }

    /// Returns the words that go before a command. tracer then records `pid`, or else that command.
    fn command(self, bench: &BenchEnv, pid: Option<&str>) -> Result<Command> {
        if !self.is_ours() {
            return Ok(Command::new("env"));
        }
        let mut tracer = bench.record()?;
        if self == Self::Async {
            tracer.args(["--async", "--buffer-size", "64M"]);
        }
        tracer.args(pid.into_iter().flat_map(|pid| ["-p", pid])).arg("--");
        Ok(tracer)
    }

    /// Returns the size of the recording, which must have at least so many runs of tasks.
    fn bytes(self, bench: &BenchEnv, runs: u32) -> Result<f64> {
        if self == Self::Async {
            let found = bench.count("FROM 'async_runs/*.parquet' SELECT count(*)")?;
            ensure!(found >= f64::from(runs), "the trace has {found} of at least {runs} runs");
        }
        bytes_below(&bench.scratch)
    }
}

fn switch(bench: &BenchEnv, program: &str, recorder: Recorder) -> Result<[f64; 4]> {
    paths::empty(&bench.scratch)?;
    let mut command = recorder.command(bench, None)?;
    command.arg(bench.program(program)).args(["switch", &SWITCHES.to_string()]);
    command.args((recorder == Recorder::GoTracer).then(|| bench.scratch.join("go.trace")));
    let [mean, undisturbed] = bench.measure(&command)?.steps(SWITCHES)?;
    let own = if recorder.is_ours() { bench.cost("cpu_dur")? } else { 0.0 };
    let switches = f64::from(SWITCHES);
    Ok([mean, undisturbed, own / switches, recorder.bytes(bench, SWITCHES)? / switches])
}

/// Records a new server while a client that is not recorded sends to it.
fn serve(bench: &BenchEnv, recorder: Recorder) -> Result<[f64; 4]> {
    paths::empty(&bench.scratch)?;
    let mut serve = Command::new(bench.program("go-tasks"));
    serve.args(["serve", "0"]).stdout(Stdio::piped());
    serve.args((recorder == Recorder::GoTracer).then(|| bench.scratch.join("go.trace")));
    let mut server = Server { process: serve.spawn()?, port: String::new() };
    let output = server.process.stdout.take().context("the server has no output")?;
    BufReader::new(output).read_line(&mut server.port)?;

    let pid = server.process.id().to_string();
    let mut command = recorder.command(bench, Some(&pid))?;
    command.arg(bench.program("http")).args([server.port.trim(), &pid]);
    let figures = bench.measure(command.args([REQUESTS, RATE].map(|it| it.to_string())))?;
    let share = |name| anyhow::Ok(100.0 * figures.get(name)? as f64 / figures.get("loop")? as f64);
    let (served, own) =
        (share("server")?, if recorder.is_ours() { share("recorder")? } else { 0.0 });
    // A request that is waiting when the server looks for the next does not make it park.
    Ok([served, own, served + own, recorder.bytes(bench, REQUESTS / 2)? / f64::from(REQUESTS)])
}
