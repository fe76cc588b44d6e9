//! What recording one container costs a busy process outside it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};

use super::lab::{Figures, Lab};
use super::pingpong::spread;
use crate::command::Run;

/// A cgroup with one sleeping process. Both go when it is dropped.
struct Container {
    directory: PathBuf,
    resident: Child,
}

impl Container {
    /// Below our own group: under the CPU controller if that has a hierarchy to itself.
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

pub fn run(lab: &Lab, runs: u32, round_trips: u32) -> Result<()> {
    println!("\noutside: {runs} runs of {round_trips} round trips; median (quartiles)");
    let container = Container::start()?;
    let (pingpong, rounds) = (lab.program("pingpong"), round_trips.to_string());
    let switch = |command: &mut Command| {
        let figures = Figures::parse(&command.arg(&rounds).read()?);
        anyhow::Ok(figures.get("typical_round")? as f64 / 2.0)
    };
    let mut bare = vec![switch(&mut Command::new(&pingpong))?];
    let mut added = Vec::new();
    for run in 0..runs as usize {
        // Beside another scope, the command is not recorded.
        let mut tracer = lab.record()?;
        let recorded =
            switch(tracer.arg("--cgroup").arg(&container.directory).arg("--").arg(&pingpong))?;
        let inside = lab.count("FROM 'waits/*.parquet' SELECT count(DISTINCT task_id)")?;
        ensure!(inside == 1.0, "the trace has {inside} tasks' waits, and the container has one");
        bare.push(switch(&mut Command::new(&pingpong))?);
        added.push(recorded - (bare[run] + bare[run + 1]) / 2.0);
    }
    println!("bare switch, ns: {}\nadded to a switch, ns: {}", spread(&bare), spread(&added));
    Ok(())
}
