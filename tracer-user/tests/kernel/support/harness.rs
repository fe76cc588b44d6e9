//! Gets the tests into their namespaces, builds the workloads, and runs each test.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, panic};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use rustix::process::{Pid, WaitOptions, geteuid, wait};

/// A path that starts with the crate's name, and the test.
pub type Test = (&'static str, fn());

/// Set once the namespaces exist.
const ISOLATED: &str = "TRACER_TEST_ISOLATED";

pub fn main(tests: Vec<Test>) -> ExitCode {
    run_under(&["unshare", "--pid", "--kill-child", "--mount-proc"], tests)
}

/// For tests that must see the host's processes, and so may not use `-a`.
#[allow(dead_code, reason = "tests/docker uses it")]
pub fn main_among_others(tests: Vec<Test>) -> ExitCode {
    run_under(&[], tests)
}

fn run_under(isolation: &[&str], tests: Vec<Test>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    if !arguments.list && !in_guest() {
        if env::var_os(ISOLATED).is_none() {
            build_workloads();
            return isolate(isolation);
        }
        if std::process::id() == 1 {
            return be_init();
        }
    }
    let trials = tests.into_iter().map(|(path, test)| {
        Trial::ignorable_test(path.split_once("::").unwrap().1, move || run_test(test))
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

/// A PID namespace keeps `-a` to the tests' own processes, and ends whatever they leave running.
fn isolate(isolation: &[&str]) -> ExitCode {
    let sudo = if geteuid().is_root() { "env" } else { "sudo" };
    let error = Command::new(sudo)
        .args(isolation)
        .arg("env")
        // Under `nohup` or in the background, signals that tests send would be ignored.
        .arg("--default-signal")
        .args(["-u", "SUDO_UID", "-u", "SUDO_GID", "-u", "SUDO_USER"])
        .arg(format!("{ISOLATED}=1"))
        .arg(format!("PATH={}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default()))
        .arg(format!("TRACER_TEST_BIN={}", tracer_path()))
        .arg(env::current_exe().unwrap())
        .args(env::args_os().skip(1))
        .exec();
    eprintln!("cannot run {sudo}: {error}; the kernel tests need root");
    ExitCode::FAILURE
}

/// Runs the tests as a child, and reaps the orphans that they make.
fn be_init() -> ExitCode {
    let mut tests = Command::new(env::current_exe().unwrap());
    let tests = tests.args(env::args_os().skip(1)).spawn().map(|child| Pid::from_child(&child));
    let tests = tests.unwrap();
    loop {
        if let Some((pid, status)) = wait(WaitOptions::empty()).unwrap()
            && pid == tests
        {
            return ExitCode::from(status.exit_status().unwrap_or(1) as u8);
        }
    }
}

struct Skip(String);

/// Ends the test, which is reported as ignored.
pub fn skip(reason: &str) -> ! {
    panic::resume_unwind(Box::new(Skip(reason.into())))
}

static DISTURBED: AtomicBool = AtomicBool::new(false);

/// Some hosts hide certain tasks from all tracers, with the wakeups that happen while one runs.
pub fn note_hidden_task() {
    DISTURBED.store(true, Ordering::Relaxed);
}

fn run_test(test: fn()) -> Result<Completion, Failed> {
    for _ in 0..2 {
        let outcome = attempt(test);
        if !DISTURBED.swap(false, Ordering::Relaxed) || outcome.is_ok() {
            return outcome;
        }
        eprintln!("the kernel withheld events from that recording; trying again");
    }
    attempt(test)
}

fn attempt(test: fn()) -> Result<Completion, Failed> {
    let scratch = tempfile::Builder::new().prefix("tracer-test-").tempdir()?;
    // Some tests write here as nobody.
    fs::set_permissions(&scratch, Permissions::from_mode(0o1777))?;
    env::set_current_dir(&scratch)?;
    let outcome = panic::catch_unwind(test);
    env::set_current_dir("/")?;
    match outcome.map_err(|payload| payload.downcast::<Skip>()) {
        Ok(()) => Ok(Completion::Completed),
        Err(Ok(skip)) => Ok(Completion::ignored_with(skip.0)),
        Err(Err(_)) => Err(format!("its files are in {}", scratch.keep().display()).into()),
    }
}

pub fn in_guest() -> bool {
    env::var_os("TRACER_TEST_GUEST").is_some_and(|value| value == "1")
}

pub fn need_guest() {
    if !in_guest() {
        skip("it needs a machine of its own: cargo xtask vm");
    }
}

pub fn need_program(name: &str) {
    let path = env::var_os("PATH").unwrap_or_default();
    if !env::split_paths(&path).any(|dir| dir.join(name).exists()) {
        skip(&format!("{name} is not installed"));
    }
}

pub fn tracer_path() -> String {
    env::var("TRACER_TEST_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_tracer").into())
}

/// The path of a workload's program.
pub fn workload(name: &str) -> String {
    let built = || concat!(env!("CARGO_TARGET_TMPDIR"), "/workloads").into();
    let dir = if in_guest() { env::var("TRACER_TEST_WORKLOADS").unwrap() } else { built() };
    format!("{dir}/{name}")
}

fn build_workloads() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/workloads");
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let header = modified(&sources.join("workload.h"));
    fs::create_dir_all(workload("")).unwrap();
    for source in fs::read_dir(&sources).unwrap().map(|entry| entry.unwrap().path()) {
        let program = PathBuf::from(workload(source.file_stem().unwrap().to_str().unwrap()));
        if source.extension().is_some_and(|extension| extension == "c")
            && modified(&program) <= modified(&source).max(header)
        {
            let mut cc = Command::new("cc");
            cc.args(["-O2", "-g", "-fno-omit-frame-pointer", "-pthread", "-o"]);
            let status = cc.args([&program, &source]).status().expect("the tests need cc");
            assert!(status.success(), "cannot compile {}", source.display());
        }
    }
}
