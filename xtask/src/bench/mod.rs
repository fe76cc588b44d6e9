//! `cargo xtask bench` measures what recording and reading cost, beside other tracers.
//!
//! This file builds the programs, enters a PID namespace as root and picks a benchmark. Each benchmark
//! is a module that runs workloads through a `BenchEnv` and prints a table. docs/performance.md
//! describes the method.

mod async_tasks;
mod bench_env;
mod disk;
mod events;
mod extremes;
mod large_host;
mod outside;
mod pingpong;
mod probes;
mod readers;
mod recorders;
mod requests;
mod runtimes;
mod scaling;
mod servers;
mod stacks;
mod stats;
mod storm;
mod threads;

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::command::{self, Run, as_root, cargo};
use crate::{paths, setup};
use bench_env::BenchEnv;

#[derive(clap::Args)]
pub struct Options {
    /// Only this benchmark
    name: Option<Benchmark>,
    /// pingpong, events, servers, runtimes, requests, async, disk: runs under each recorder [default: 9]; scaling: at each size [default: 3]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// pingpong: round trips in a run
    #[arg(long, default_value_t = 300_000, value_parser = clap::value_parser!(u32).range(1..))]
    round_trips: u32,
    /// storm, always-on: how long it lasts [default: 300, 1200]
    #[arg(long, value_parser = clap::value_parser!(u32).range(8..))]
    seconds: Option<u32>,
    /// readers: in the trace
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u32).range(5_000_000..))]
    switches: u32,
    /// threads: how many
    #[arg(long, default_value_t = 10_000)]
    threads: u32,
    /// scaling: only this
    #[arg(long)]
    dimension: Option<scaling::Dimension>,
    /// scaling: the smaller of the two sizes [default: by dimension]
    #[arg(long, requires = "dimension", value_parser = clap::value_parser!(u32).range(1..))]
    size: Option<u32>,
    /// Measure this program instead of a release build of the checkout
    #[arg(long, value_name = "PATH")]
    tracer: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    /// The cost of a context switch, beside perf's and wprof's
    Pingpong,
    /// The time in each tracepoint, beside theirs and an empty program's
    Events,
    /// What Redis, PostgreSQL and a build lose to a recording, beside perf's
    Servers,
    /// An idle machine, and one that only switches
    Extremes,
    /// The time and memory to read a large trace, beside perf's
    Readers,
    /// Generated records of 192 CPUs through the recorder
    LargeHost,
    /// What recording one container costs a process outside it
    Outside,
    /// What the class disk adds to a disk request
    Disk,
    /// The cost of a profile with full stacks, beside perf's
    Stacks,
    /// The cost of the stacks of Python, Java and Node, beside py-spy's
    Runtimes,
    /// The cost of a probed call and of attaching many probes, beside bpftrace's
    Probes,
    /// What --requests adds to a request, beside perf on the same tracepoints
    Requests,
    /// What --async adds to a task switch and to a Go HTTP server, beside runtime/trace
    Async,
    /// Whether memory stays flat under forks and switches
    Storm,
    /// Whether memory and disk stay flat for 20 minutes with a flight recorder, triggers and parts
    AlwaysOn,
    /// Start time and memory with many live threads
    Threads,
    /// The recorder and every reader at ten times the processes, threads, mappings, containers or parts
    Scaling,
}

/// Names the program to measure, in the environment of our copy inside the namespaces.
const INSIDE: &str = "TRACER_XTASK_BENCH";

pub fn run(options: &Options) -> Result<()> {
    let programs = paths::target().join("bench");
    match env::var_os(INSIDE) {
        Some(tracer) => measure(options, tracer.into(), programs),
        None => prepare_and_enter(options, &programs),
    }
}

fn prepare_and_enter(options: &Options, programs: &Path) -> Result<()> {
    setup::debian_packages()?;
    setup::python_packages()?;
    let [tracer] = match &options.tracer {
        Some(tracer) => [std::path::absolute(tracer)?],
        None => command::build(
            cargo().args(["build", "--release", "--package=tracer-user"]),
            ["tracer"],
        )?,
    };
    fs::create_dir_all(programs)?;
    if options.name.is_none_or(|name| name == Benchmark::LargeHost) {
        let build = ["test", "--release", "--package=tracer-recorder", "--lib", "--no-run"];
        let [tests] = command::build(cargo().args(build), ["tracer_recorder"])?;
        fs::copy(tests, programs.join("unit-tests"))?;
    }
    if options.name.is_none_or(|name| name == Benchmark::Async) {
        async_tasks::build(programs)?;
    }
    command::compile_workloads("cc".as_ref(), &paths::root().join("xtask/workloads"), programs)?;

    // In a PID namespace `-a` sees only our workloads, and nothing outlives the benchmark. Without
    // sudo's variables, tracer runs its command as root, like its peers.
    as_root("env")
        .args(["-uSUDO_UID", "-uSUDO_GID", "-uSUDO_USER"])
        .arg(format!("{INSIDE}={}", tracer.display()))
        .arg(format!("PATH={}", setup::search_path().display()))
        .arg(format!("CARGO_TARGET_DIR={}", paths::target().display()))
        .args(["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"])
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .run()
        .map_err(|_| anyhow::anyhow!("the benchmark did not finish"))
}

fn measure(options: &Options, tracer: PathBuf, programs: PathBuf) -> Result<()> {
    ensure!(process::id() == 1, "{INSIDE} is for internal use; unset it");
    let bench = BenchEnv::new(tracer, programs)?;
    println!("{}", bench_env::describe_machine()?);
    for peer in
        ["perf", "bpftrace", "wprof", "py-spy"].into_iter().filter(|peer| !bench_env::on_path(peer))
    {
        println!("{peer} is not on PATH, and is left out");
    }
    let chosen = options.name.as_ref().map_or(Benchmark::value_variants(), std::slice::from_ref);
    let runs = options.runs.unwrap_or(9);
    chosen.iter().try_for_each(|benchmark| match benchmark {
        Benchmark::Pingpong => pingpong::run(&bench, runs, options.round_trips),
        Benchmark::Events => events::run(&bench, runs),
        Benchmark::LargeHost => large_host::run(&bench, &bench.program("unit-tests")),
        Benchmark::Servers => servers::run(&bench, runs),
        Benchmark::Extremes => extremes::run(&bench),
        Benchmark::Readers => readers::run(&bench, options.switches),
        Benchmark::Outside => outside::run(&bench),
        Benchmark::Disk => disk::run(&bench, runs),
        Benchmark::Stacks => stacks::run(&bench),
        Benchmark::Runtimes => runtimes::run(&bench, runs),
        Benchmark::Probes => probes::run(&bench),
        Benchmark::Requests => requests::run(&bench, runs),
        Benchmark::Async => async_tasks::run(&bench, runs),
        Benchmark::Storm => storm::plain(&bench, options.seconds.unwrap_or(300)),
        Benchmark::AlwaysOn => storm::always_on(&bench, options.seconds.unwrap_or(1200)),
        Benchmark::Threads => threads::run(&bench, options.threads),
        Benchmark::Scaling => {
            scaling::run(&bench, options.dimension, options.size, options.runs.unwrap_or(3))
        }
    })
}
