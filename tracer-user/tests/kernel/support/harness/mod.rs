//! Runs the tests, several at a time.
//!
//! The first process becomes root and schedules the tests. For each attempt at a test, `parent`
//! starts this program again in new namespaces, where `child` runs the test and writes a report.
//! A guest belongs to its tests, so there they run one at a time in the first process.

mod child;
mod parent;
mod test;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::RwLock;
use std::{env, thread};

use libtest_mimic::{Arguments, Trial};
use rustix::process::geteuid;

use super::environment::{FULL, build_workloads, in_guest, tracer_path};
pub use child::note_hidden_task;
pub use parent::Isolation;
pub use test::Test;
pub(crate) use test::tests;

/// The harness sets this once the workloads are built and it has become root.
const PREPARED: &str = "TRACER_TEST_PREPARED";
/// Most tests wait for the kernel or for a flush during much of their time.
const TESTS_PER_CPU: usize = 2;

/// A test that runs alone takes this for writing, and any other for reading.
static CPUS: RwLock<()> = RwLock::new(());

pub fn main(isolation: Isolation, mut tests: Vec<Test>) -> ExitCode {
    if let Ok(name) = env::var(child::TEST) {
        return child::main(tests.iter().find(|test| test.name() == name).unwrap());
    }
    let mut arguments = Arguments::from_args();
    if in_guest() {
        arguments.test_threads = Some(1);
        let trial = |test: Test| Trial::ignorable_test(test.name(), move || child::in_guest(&test));
        return libtest_mimic::run(&arguments, tests.into_iter().map(trial).collect()).exit_code();
    }
    if !arguments.list && env::var_os(PREPARED).is_none() {
        build_workloads();
        return restart_as_root();
    }

    // Output that is not captured would be mixed with that of other tests.
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    arguments.test_threads.get_or_insert(if arguments.nocapture {
        1
    } else {
        TESTS_PER_CPU * cpus
    });
    tests.sort_by_key(|test| test.alone);
    let trials = tests.into_iter().map(|test| {
        let arguments = arguments.clone();
        let run = move || {
            let _shared = (!test.alone).then(|| CPUS.read());
            let _exclusive = test.alone.then(|| CPUS.write());
            parent::run(test.name(), isolation, &arguments)
        };
        Trial::ignorable_test(test.name(), run).with_kind(if test.alone { "alone" } else { "" })
    });
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    parent::print_history();
    conclusion.exit_code()
}

fn restart_as_root() -> ExitCode {
    let sudo = if geteuid().is_root() { "env" } else { "sudo" };
    let error = Command::new(sudo)
        .arg("env")
        // Under `nohup` or in the background, signals that tests send would be ignored.
        .arg("--default-signal")
        .args(["-u", "SUDO_UID", "-u", "SUDO_GID", "-u", "SUDO_USER"])
        .arg(format!("{PREPARED}=1"))
        .arg(format!("{FULL}={}", env::var(FULL).unwrap_or_default()))
        .arg(format!("PATH={}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default()))
        .arg(format!("TRACER_TEST_BIN={}", tracer_path()))
        .arg(env::current_exe().unwrap())
        .args(env::args_os().skip(1))
        .exec();
    eprintln!("cannot run {sudo}: {error}; the kernel tests need root");
    ExitCode::FAILURE
}
