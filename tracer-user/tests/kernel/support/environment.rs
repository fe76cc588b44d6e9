//! What a test may ask of its surroundings: where it runs, and where the programs are.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, panic};

/// This variable is `1` under `cargo xtask test --full`.
pub const FULL: &str = "TRACER_TEST_FULL";
/// This variable names the directory of the compiled workloads.
pub const WORKLOADS: &str = "TRACER_TEST_WORKLOADS";

/// The payload with which [`skip`] unwinds.
pub struct Skip(pub String);

/// Ends the test, which is reported as ignored.
pub fn skip(reason: &str) -> ! {
    panic::resume_unwind(Box::new(Skip(reason.into())))
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| value == "1")
}

pub fn in_guest() -> bool {
    is_set("TRACER_TEST_GUEST")
}

pub fn need_guest() {
    if !in_guest() {
        skip("it needs a machine of its own: cargo xtask vm");
    }
}

/// Returns whether the test should run all of its rounds and variants, and not only a core of them.
pub fn is_full() -> bool {
    is_set(FULL)
}

pub fn need_full() {
    if !is_full() {
        skip("wide: cargo xtask test --full");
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

/// The path of a workload's program. No other test that is running uses that file.
pub fn workload(name: &str) -> String {
    format!("{}/{name}", env::var(WORKLOADS).unwrap())
}

pub fn built_workloads() -> &'static str {
    concat!(env!("CARGO_TARGET_TMPDIR"), "/workloads")
}

pub fn build_workloads() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/workloads");
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let header = modified(&sources.join("workload.h"));
    fs::create_dir_all(built_workloads()).unwrap();
    // The kernel tests and the Docker tests may start at the same time.
    let lock = fs::File::open(built_workloads()).unwrap();
    lock.lock().unwrap();
    for source in fs::read_dir(&sources).unwrap().map(|entry| entry.unwrap().path()) {
        let program = PathBuf::from(built_workloads()).join(source.file_stem().unwrap());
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
