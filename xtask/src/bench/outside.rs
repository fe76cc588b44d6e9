//! What recording one container costs a busy process outside it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};

use super::bench_env::{BenchEnv, WorkloadOutput};
use super::stats::spread;
use crate::command::Run;

/// The runs are many and short, since a machine's speed drifts by more than the effect within seconds.
const RUNS: usize = 61;
const ROUND_TRIPS: u32 = 10_000;
/// The first set of classes is the default.
const CLASSES: [&str; 2] = ["sched,samples,wait-stacks,disk", "sched,samples"];

/// A cgroup with one sleeping process. Both go when it is dropped.
struct Container {
    directory: PathBuf,
    resident: Child,
}

impl Container {
    /// Creates the cgroup below our own, under the CPU controller if that has a hierarchy to itself.
    fn start() -> Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let groups = || own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let v1 = groups().find(|(list, _)| list.split(',').any(|name| name == "cpu"));
        let (hierarchy, path) = v1
            .or_else(|| groups().find(|(list, _)| list.is_empty()))
            .context("this process is in no cgroup")?;
        let name = format!("tracer-bench-{}", fs::read_to_string("/proc/sys/kernel/random/uuid")?);
        let parent = Path::new("/sys/fs/cgroup").join(hierarchy).join(path.trim_start_matches('/'));
        let directory = parent.join(name.trim());
        let resident = Command::new("sleep").arg("infinity").spawn()?;
        let container = Self { directory, resident };
        fs::create_dir(&container.directory)
            .with_context(|| format!("cannot make a cgroup in {}", parent.display()))?;
        fs::write(container.directory.join("cgroup.procs"), container.resident.id().to_string())?;
        Ok(container)
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = self.resident.kill();
        let _ = self.resident.wait();
        let _ = fs::remove_dir(&self.directory);
    }
}

pub fn run(bench: &BenchEnv) -> Result<()> {
    println!("\noutside: {RUNS} runs of {ROUND_TRIPS} round trips; median (quartiles)");
    let container = Container::start()?;
    let pingpong = bench.program("pingpong");
    let switch = |command: &mut Command| {
        let figures = WorkloadOutput::parse(&command.arg(ROUND_TRIPS.to_string()).read()?);
        anyhow::Ok(figures.get("typical")? as f64 / 2.0)
    };
    let mut bare = vec![switch(&mut Command::new(&pingpong))?];
    let mut added = CLASSES.map(|_| Vec::new());
    for _ in 0..RUNS {
        for (classes, added) in CLASSES.iter().zip(&mut added) {
            // Beside another scope, the command is not recorded.
            let mut tracer = bench.record()?;
            tracer.args(["-e", "cpu-clock", "--classes", classes, "--cgroup"]);
            let recorded = switch(tracer.arg(&container.directory).arg("--").arg(&pingpong))?;
            let inside = bench.count("FROM 'waits/*.parquet' SELECT count(DISTINCT task_id)")?;
            ensure!(
                inside == 1.0,
                "the trace has {inside} tasks' waits, and the container has one"
            );
            let (before, after) = (bare[bare.len() - 1], switch(&mut Command::new(&pingpong))?);
            added.push(recorded - (before + after) / 2.0);
            bare.push(after);
        }
    }
    println!("bare switch, ns: {}", spread(&bare));
    for (classes, added) in CLASSES.iter().zip(added) {
        println!("added with --classes {classes}, ns: {}", spread(&added));
    }
    Ok(())
}
