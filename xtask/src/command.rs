//! Running other programs, with errors that say which one failed.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::paths;

/// The cargo that started us, at the top of the checkout.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(paths::root());
    // `cargo run` describes xtask in these. Build scripts that watch them would otherwise run
    // again, and their dependants be rebuilt, each time one switches between xtask and cargo.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// `program`, under sudo unless we are root.
pub fn as_root(program: &str) -> Command {
    if Command::new("id").arg("-u").read().is_ok_and(|uid| uid.trim() == "0") {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}

/// Runs a cargo command that builds, and returns the programs of the targets `names`.
pub fn build<const N: usize>(cargo: &mut Command, names: [&str; N]) -> Result<[PathBuf; N]> {
    let messages = cargo.arg("--message-format=json-render-diagnostics").read()?;
    let mut programs = [const { PathBuf::new() }; N];
    for (program, name) in programs.iter_mut().zip(names) {
        *program = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
            .filter(|message| message["target"]["name"] == name)
            .find_map(|message| message["executable"].as_str().map(PathBuf::from))
            .with_context(|| format!("cargo built no program named {name}"))?;
    }
    Ok(programs)
}

/// Compiles each `sources/NAME.c` into `output/NAME`.
pub fn compile_workloads(cc: &Path, sources: &Path, output: &Path) -> Result<()> {
    for source in paths::files_below(sources)? {
        if let Some(name) = source.file_stem()
            && source.parent() == Some(sources)
            && source.extension().is_some_and(|extension| extension == "c")
        {
            Command::new(cc)
                .args(["-O2", "-g", "-fno-omit-frame-pointer", "-pthread", "-o"])
                .args([&output.join(name), &source])
                .run()?;
        }
    }
    Ok(())
}

pub trait Run {
    /// Runs to the end, and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;
    /// Runs like [`Run::run`], and returns standard output.
    fn read(&mut self) -> Result<String>;
    /// Returns whether the program exists and succeeds. Its output is discarded.
    fn succeeds(&mut self) -> bool;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output().with_context(|| cannot_start(self))?;
        ensure!(output.status.success(), "`{}` failed ({})", describe(self), output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn succeeds(&mut self) -> bool {
        self.output().is_ok_and(|output| output.status.success())
    }
}

pub fn cannot_start(command: &Command) -> String {
    let program = command.get_program().display();
    format!("cannot start {program} (`cargo xtask setup` installs the tools)")
}

fn describe(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}
