//! One attempt at one test, in a process of its own.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, panic};

use libtest_mimic::{Completion, Failed};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use serde::{Deserialize, Serialize};

use super::test::Test;
use crate::support::environment::Skip;
use crate::support::procfs;

/// This variable names the test that the process is to run.
pub const TEST: &str = "TRACER_TEST_NAME";
/// The process writes its [`Report`] to this file, in the directory that it starts in.
pub const REPORT: &str = "report.json";

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Passed,
    Skipped(String),
    Failed,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    /// A trace that the test opened shows that the kernel hid a task.
    pub saw_hidden_task: bool,
    /// The test and the processes that it waited for used this many nanoseconds of CPU.
    pub cpu_dur: i64,
}

static SAW_HIDDEN_TASK: AtomicBool = AtomicBool::new(false);

/// Some hosts hide certain tasks from all tracers, with the wakeups that happen while one runs.
pub fn note_hidden_task() {
    SAW_HIDDEN_TASK.store(true, Ordering::Relaxed);
}

pub fn main(test: &Test) -> ExitCode {
    if std::process::id() == 1 {
        be_init();
    } else {
        let home = env::current_dir().unwrap();
        let outcome = run_in(&home.join("work"), test);
        let saw_hidden_task = SAW_HIDDEN_TASK.load(Ordering::Relaxed);
        let report = Report { outcome, saw_hidden_task, cpu_dur: procfs::own_cpu_time() };
        fs::write(home.join(REPORT), serde_json::to_vec(&report).unwrap()).unwrap();
    }
    ExitCode::SUCCESS
}

pub fn in_guest(test: &Test) -> Result<Completion, Failed> {
    let scratch = tempfile::Builder::new().prefix("tracer-test-").tempdir()?;
    match run_in(scratch.path(), test) {
        Outcome::Passed => Ok(Completion::Completed),
        Outcome::Skipped(reason) => Ok(Completion::ignored_with(reason)),
        Outcome::Failed => Err(Failed::without_message()),
    }
}

fn run_in(dir: &Path, test: &Test) -> Outcome {
    fs::create_dir_all(dir).unwrap();
    // Some tests write here as the user nobody.
    fs::set_permissions(dir, Permissions::from_mode(0o1777)).unwrap();
    env::set_current_dir(dir).unwrap();
    let outcome = panic::catch_unwind(test.body);
    env::set_current_dir("/").unwrap();
    match outcome.map_err(|payload| payload.downcast::<Skip>()) {
        Ok(()) => Outcome::Passed,
        Err(Ok(skip)) => Outcome::Skipped(skip.0),
        Err(Err(_)) => Outcome::Failed,
    }
}

/// Process 1 of the test's PID namespace runs the test as a child, and reaps the orphans.
fn be_init() {
    let mut test = Command::new(env::current_exe().unwrap());
    let test = test.args(env::args_os().skip(1)).spawn().map(|child| Pid::from_child(&child));
    let test = test.unwrap();
    let reap = || wait(WaitOptions::empty()).ok().flatten().map(|(pid, _)| pid);
    while reap().is_some_and(|pid| pid != test) {}

    // The kernel would kill all that is left at our exit. But a recorder that was killed leaves a
    // cleaner to remove its uprobe events, which would otherwise stay defined on the machine.
    loop {
        let is_cleaner = |pid: &i64| {
            let line = fs::read(format!("/proc/{pid}/cmdline"));
            line.is_ok_and(|line| line.starts_with(b"tracer-cleaner\0"))
        };
        for pid in procfs::pids().into_iter().filter(|pid| *pid != 1 && !is_cleaner(pid)) {
            let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL);
        }
        if reap().is_none() {
            return;
        }
    }
}
