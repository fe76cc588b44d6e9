//! Starts the process of each attempt at a test, reads its report, and decides about a retry.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, io};

use libtest_mimic::{Arguments, Completion, Failed};

use super::child::{self, Outcome, Report};
use crate::support::environment::{WORKLOADS, built_workloads};
use crate::support::now;

const MAX_ATTEMPTS: usize = 3;
/// The history lists this many of the slowest tests.
const SLOWEST: usize = 10;

#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code, reason = "each test program uses one")]
pub enum Isolation {
    /// A test has PID and mount namespaces, which keep `-a` to its own processes.
    Namespaces,
    /// A test sees the host's processes, and so it may not use `-a`.
    None,
}

/// What a test took, over all of its attempts.
struct Entry {
    name: &'static str,
    dur: i64,
    cpu_dur: i64,
    /// Each attempt that was followed by another has its output here.
    retried: Vec<String>,
}

impl Entry {
    fn print_times(&self) {
        let [wall, cpu] = [self.dur, self.cpu_dur].map(|nanos| nanos as f64 / 1e9);
        println!("{wall:6.1} s, {cpu:5.1} s of CPU: {}", self.name);
    }
}

static HISTORY: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

/// The only cause for a retry is that a trace of the failed attempt shows a task that the kernel hid.
pub fn run(
    name: &'static str,
    isolation: Isolation,
    arguments: &Arguments,
) -> Result<Completion, Failed> {
    let (start, mut cpu_dur, mut retried) = (now(), 0, Vec::new());
    let result = loop {
        // A random name could be masked as a secret where a path is part of a command line.
        let dir = env::temp_dir().join(format!("tracer-test-{}", now()));
        let report = attempt(name, isolation, arguments.nocapture, &dir)?;
        let output = String::from_utf8_lossy(&fs::read(dir.join("output"))?).into_owned();
        cpu_dur += report.cpu_dur;
        let completion = match report.outcome {
            Outcome::Passed => Some(Completion::Completed),
            Outcome::Skipped(reason) => Some(Completion::ignored_with(reason)),
            Outcome::Failed if report.saw_hidden_task && retried.len() + 1 < MAX_ATTEMPTS => None,
            Outcome::Failed => {
                break Err(format!("{output}\nIts files are in {}", dir.display()).into());
            }
        };
        // A test outside a mount namespace may have left a mount, which is no reason to fail it.
        if let Err(error) = fs::remove_dir_all(&dir) {
            eprintln!("cannot remove {}: {error}", dir.display());
        }
        match completion {
            Some(completion) => break Ok(completion),
            None => retried.push(output),
        }
    };
    let entry = Entry { name, dur: now() - start, cpu_dur, retried };
    if arguments.show_output {
        entry.print_times();
    }
    HISTORY.lock().unwrap().push(entry);
    result
}

fn attempt(name: &str, isolation: Isolation, live: bool, dir: &Path) -> io::Result<Report> {
    fs::create_dir(dir)?;
    // A uprobe belongs to a file, so each test has copies of the workloads. If this process wrote
    // them, a fork on another thread could hold one open, and it could not be executed.
    let workloads = dir.join("workloads");
    let mut copy = Command::new("sh");
    copy.args(["-c", r#"cp -R "$0" "$1" && chmod -R a+rX "$2""#, built_workloads()]);
    if !copy.args([&workloads, dir]).status()?.success() {
        return Err(io::Error::other("cannot copy the workloads"));
    }

    let mut command = Command::new("env");
    if isolation == Isolation::Namespaces {
        command.args(["unshare", "--pid", "--kill-child", "--mount-proc"]);
    }
    command.arg(env::current_exe()?).args(env::args_os().skip(1));
    command.env(child::TEST, name).env(WORKLOADS, workloads).current_dir(dir).stdin(Stdio::null());
    let output = File::create(dir.join("output"))?;
    if !live {
        command.stdout(output.try_clone()?).stderr(output);
    }
    command.status()?;

    let crashed = Report { outcome: Outcome::Failed, saw_hidden_task: false, cpu_dur: 0 };
    fs::read(dir.join(child::REPORT)).map_or(Ok(crashed), |json| Ok(serde_json::from_slice(&json)?))
}

/// Prints the times of the slowest tests, and each retry with the failure that came before it.
pub fn print_history() {
    let mut history = HISTORY.lock().unwrap();
    history.sort_by_key(|entry| Reverse(entry.dur));
    history.iter().take(SLOWEST).for_each(Entry::print_times);
    for Entry { name, retried, .. } in history.iter() {
        for output in retried {
            // `cargo xtask test` repeats the lines that start like this in its summary.
            println!("\nretried {name}: the kernel hid a task from the recorder");
            let failure = output.lines().skip_while(|line| !line.contains("panicked"));
            failure.take(2).for_each(|line| println!("    {line:.300}"));
        }
    }
}
