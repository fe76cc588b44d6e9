//! The one build of the workspace, which also lints it, and the programs that it leaves.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::command::{Run, cargo};
use crate::paths;
use crate::vm::Programs;

/// One of cargo's JSON messages. Only some of them are about a file that was built.
#[derive(Deserialize)]
struct Message {
    manifest_path: Option<PathBuf>,
    target: Option<Target>,
    profile: Option<Profile>,
    executable: Option<PathBuf>,
    message: Option<Diagnostic>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
}

#[derive(Deserialize)]
struct Profile {
    test: bool,
}

#[derive(Deserialize)]
struct Diagnostic {
    rendered: String,
}

pub struct Executable {
    pub name: String,
    pub path: PathBuf,
    /// The directory of its package.
    pub package: PathBuf,
    pub is_test: bool,
}

/// Clippy's driver is rustc with more lints. Compiling with it saves `cargo clippy` from checking
/// every dependency a second time.
pub fn linting_cargo(subcommand: &str) -> Command {
    let mut cargo = cargo();
    cargo.args([subcommand, "--locked", "--config=build.rustc-workspace-wrapper='clippy-driver'"]);
    // Debug info takes time to generate and link, and a panic names its line without it.
    cargo.arg("--config=profile.dev.debug=false");
    // Keeping the state for an incremental build slows down the first build, which is CI's only one.
    cargo.arg("--config=build.incremental=false");
    cargo
}

fn messages_file() -> PathBuf {
    paths::test_logs().join("build.json")
}

/// Lints stay warnings here, so that the tests run in spite of them.
pub fn run() -> Result<()> {
    let mut build = linting_cargo("build");
    build.args(["--all-targets", "--message-format=json"]);
    let built = build.stdout(fs::File::create(messages_file())?).run();
    if built.is_err() {
        print!("{}", diagnostics()?);
    }
    built
}

pub fn deny_warnings() -> Result<()> {
    let warnings = diagnostics()?;
    print!("{warnings}");
    ensure!(warnings.is_empty(), "the compiler or clippy has warnings");
    Ok(())
}

fn messages() -> Result<Vec<Message>> {
    let text = fs::read_to_string(messages_file()).context("the step `build` has not run")?;
    Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

/// A library is compiled once more for its tests, which repeats its diagnostics.
fn diagnostics() -> Result<String> {
    let mut distinct = Vec::new();
    for diagnostic in messages()?.into_iter().filter_map(|message| message.message) {
        if !distinct.contains(&diagnostic.rendered) {
            distinct.push(diagnostic.rendered);
        }
    }
    Ok(distinct.concat())
}

pub fn executables() -> Result<Vec<Executable>> {
    let executable = |message: Message| {
        Some(Executable {
            name: message.target?.name,
            path: message.executable?,
            package: message.manifest_path?.parent()?.into(),
            is_test: message.profile?.test,
        })
    };
    Ok(messages()?.into_iter().filter_map(executable).collect())
}

pub fn find(name: &str, is_test: bool) -> Result<Executable> {
    let found = executables()?.into_iter().find(|it| it.name == name && it.is_test == is_test);
    found.with_context(|| format!("cargo built no program named {name}"))
}

pub fn programs() -> Result<Programs> {
    Ok(Programs { tracer: find("tracer", false)?.path, tests: find("kernel", true)?.path })
}
