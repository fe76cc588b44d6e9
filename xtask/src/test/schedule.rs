//! Runs steps side by side, each in a child process whose output goes to a file.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::steps::Step;
use crate::paths;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Passed,
    Failed,
    /// A step that it needs did not pass.
    NotRun,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "ok",
            Self::Failed => "FAILED",
            Self::NotRun => "NOT RUN",
        }
    }
}

pub struct Finished {
    pub name: &'static str,
    pub verdict: Verdict,
    /// The step started this long after the first one.
    pub start: Duration,
    pub wall: Duration,
    pub cpu: Duration,
    pub output: String,
}

struct Running {
    step: &'static Step,
    child: Child,
    start: Duration,
}

/// Returns the steps in the order in which they started.
pub fn run(steps: &[&'static Step], full: bool) -> Result<Vec<Finished>> {
    let (xtask, began) = (paths::xtask()?, Instant::now());
    fs::create_dir_all(paths::test_logs())?;
    let (mut waiting, mut running, mut finished) = (steps.to_vec(), Vec::new(), Vec::new());
    while !waiting.is_empty() || !running.is_empty() {
        let started = Vec::from_iter(running.iter().map(|it: &Running| it.step));
        if let Some(index) = next(&waiting, &started) {
            let (step, start) = (waiting.remove(index), began.elapsed());
            let is_missing =
                |it: &Finished| it.verdict != Verdict::Passed && step.needs.contains(&it.name);
            if finished.iter().any(is_missing) {
                let (name, verdict, zero) = (step.name, Verdict::NotRun, Duration::ZERO);
                let output = String::new();
                finished.push(Finished { name, verdict, start, wall: zero, cpu: zero, output });
                continue;
            }
            println!("--> {} starts; its output goes to {}", step.name, log(step).display());
            let file = File::create(log(step))?;
            let mut command = Command::new(&xtask);
            command.args(["test", "--only", step.name]).args(full.then_some("--full"));
            command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
            running.push(Running { step, child: command.spawn()?, start });
            continue;
        }
        thread::sleep(POLL_INTERVAL);
        for index in (0..running.len()).rev() {
            if let Some(step) = reap(&mut running[index], began)? {
                running.remove(index);
                println!("\n==> {}: {}\n{}", step.name, step.verdict.name(), step.output);
                finished.push(step);
            }
        }
    }
    finished.sort_by_key(|step| step.start);
    Ok(finished)
}

/// The index of a waiting step that may start. Those that run alone come last.
fn next(waiting: &[&Step], running: &[&Step]) -> Option<usize> {
    let is_over = |name: &&str| !waiting.iter().chain(running).any(|step| step.name == *name);
    let is_ready = |step: &&Step| !step.alone && step.needs.iter().chain(step.after).all(is_over);
    let alone = (running.is_empty() && !waiting.is_empty()).then_some(0);
    waiting.iter().position(is_ready).or(alone)
}

fn log(step: &Step) -> PathBuf {
    paths::test_logs().join(format!("{}.log", step.name))
}

fn reap(running: &mut Running, began: Instant) -> Result<Option<Finished>> {
    let before = cpu_of_children()?;
    let Some(status) = running.child.try_wait()? else { return Ok(None) };
    Ok(Some(Finished {
        name: running.step.name,
        verdict: if status.success() { Verdict::Passed } else { Verdict::Failed },
        start: running.start,
        wall: began.elapsed() - running.start,
        cpu: cpu_of_children()? - before,
        output: String::from_utf8_lossy(&fs::read(log(running.step))?).into_owned(),
    }))
}

/// The kernel adds a child's CPU time to `cutime` and `cstime` when the child is reaped.
fn cpu_of_children() -> Result<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read_to_string("/proc/self/stat")?;
    let (_, fields) = stat.rsplit_once(") ").context("/proc/self/stat has no name")?;
    let ticks = fields.split(' ').skip(13).take(2).map(str::parse::<u32>);
    Ok(TICK * ticks.sum::<Result<u32, _>>()?)
}

#[test]
fn a_step_that_runs_alone_overlaps_with_no_other() {
    let (mut waiting, mut running) = (super::steps::choose(&[]), Vec::new());
    while !waiting.is_empty() {
        let Some(index) = next(&waiting, &running) else {
            running.remove(0);
            continue;
        };
        running.push(waiting.remove(index));
        assert!(running.len() == 1 || running.iter().all(|step| !step.alone));
    }
}
