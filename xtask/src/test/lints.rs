//! The checks that only read the sources. Clippy runs as part of the build.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::command::{Run, cargo};
use crate::{paths, setup};

pub fn rustfmt() -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run()
}

pub fn deny() -> Result<()> {
    let mut deny = Command::new(setup::cargo_deny()?);
    deny.args(["--locked", "check", "licenses", "bans", "sources"]).current_dir(paths::root()).run()
}

pub fn python() -> Result<()> {
    let listing = Command::new("git")
        .args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"])
        .args(["*.py", "*.ipynb"])
        .current_dir(paths::root())
        .read()?;
    let files: Vec<_> = listing.split_terminator('\0').collect();
    let mut sources = files.clone();
    sources
        .retain(|file| !file.split('/').any(|part| part == "tests" || part.starts_with("test_")));
    let sources: Vec<_> = sources.into_iter().map(as_script).collect::<Result<_>>()?;
    let sources: Vec<_> = sources.iter().map(String::as_str).collect();

    let check = |program: &str, flags: &[&str], files: &[&str]| {
        if files.is_empty() {
            println!("{program}: no files to check");
            return Ok(());
        }
        let mut command = Command::new(paths::target().join("venv/bin").join(program));
        command.args(flags).arg("--cache-dir").arg(paths::target().join(program));
        command.args(files).current_dir(paths::root()).run()
    };
    check("ruff", &["check"], &files)?;
    check("mypy", &["--disallow-untyped-defs", "--ignore-missing-imports"], &sources)
}

/// mypy cannot read a notebook, so its code is copied to a script under `target/`.
fn as_script(file: &str) -> Result<String> {
    let Some(stem) = file.strip_suffix(".ipynb") else { return Ok(file.into()) };
    let notebook: Value = serde_json::from_slice(&fs::read(paths::root().join(file))?)
        .with_context(|| format!("{file} is not a notebook"))?;
    let cells = notebook["cells"].as_array().into_iter().flatten();
    let code = cells.filter(|cell| cell["cell_type"] == "code").map(|cell| {
        let lines = cell["source"].as_array().into_iter().flatten().filter_map(Value::as_str);
        lines.chain(["\n\n"]).collect::<String>()
    });
    let directory = paths::target().join("notebooks");
    fs::create_dir_all(&directory)?;
    let script = directory.join(stem.replace(['/', '-'], "_") + ".py");
    fs::write(&script, code.collect::<String>())?;
    Ok(script.display().to_string())
}
