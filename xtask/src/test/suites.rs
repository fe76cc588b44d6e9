//! Runs the test programs that the build has left, as `cargo test` would.

use std::process::Command;

use anyhow::{Result, ensure};

use super::build::{self, Executable};
use crate::command::Run;
use crate::setup;

/// These test programs load eBPF programs, and have steps of their own.
const PRIVILEGED: [&str; 2] = ["kernel", "docker"];
/// The harness shows this before the name of a test that needs the CPUs to itself.
const ALONE: &str = "[alone]";

fn prepare(command: &mut Command, full: bool) -> &mut Command {
    command.env("PATH", setup::search_path()).env_remove("TRACER_BLESS");
    command.env("TRACER_TEST_FULL", if full { "1" } else { "0" });
    command.args(full.then_some("--include-ignored"))
}

fn run(program: &Executable, full: bool, filter: &[&str]) -> Result<()> {
    println!("Running {}", program.path.display());
    let mut command = Command::new(&program.path);
    command.current_dir(&program.package).env("CARGO_MANIFEST_DIR", &program.package);
    prepare(&mut command, full).args(filter).run()
}

/// Runs every test that needs no privilege, also those in documentation.
pub fn unit(full: bool) -> Result<()> {
    let mut programs = build::executables()?;
    programs.retain(|program| program.is_test && !PRIVILEGED.contains(&program.name.as_str()));
    ensure!(!programs.is_empty(), "cargo built no unit tests");
    let mut outcomes = Vec::from_iter(programs.iter().map(|program| run(program, full, &[])));
    let mut docs = build::linting_cargo("test");
    outcomes.push(prepare(docs.args(["--doc", "--no-fail-fast", "--"]), full).run());
    outcomes.into_iter().collect()
}

pub fn whole(name: &str, full: bool) -> Result<()> {
    run(&build::find(name, true)?, full, &[])
}

pub fn shared(name: &str, full: bool) -> Result<()> {
    run(&build::find(name, true)?, full, &["--skip", ALONE])
}

pub fn alone(name: &str, full: bool) -> Result<()> {
    run(&build::find(name, true)?, full, &[ALONE])
}
