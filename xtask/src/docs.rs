//! `cargo xtask docs`: the reference pages that are generated from the code.

use anyhow::{Result, ensure};

use crate::command::{Run, cargo};

#[derive(clap::Args)]
pub struct Options {
    /// Fail if a page is stale; write nothing
    #[arg(long)]
    check: bool,
}

/// Each page has a unit test that compares it with what the code generates, or rewrites it.
pub fn run(options: &Options) -> Result<()> {
    let tests = || {
        let mut cargo = cargo();
        cargo.args(["test", "--lib", "generated_docs"]);
        cargo
    };
    let listing = tests().args(["--", "--list"]).read()?;
    ensure!(listing.contains(": test"), "no test has generated_docs in its name");
    if options.check {
        tests().env_remove("TRACER_BLESS").run()
    } else {
        tests().env("TRACER_BLESS", "1").run()
    }
}
