//! `cargo xtask dist`: a static binary and a Debian package, for this machine's architecture.
//!
//! This file builds the binary, `deb` packages it, and `check` installs and uses the results.

mod check;
mod deb;

use std::env::consts::ARCH;
use std::fs;

use anyhow::Result;

use crate::command::{self, Run, cargo};
use crate::paths;

#[derive(clap::Args)]
pub struct Options {
    /// Then try every way of installing: these two, the crates, and the latest commit by git
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let target = format!("{ARCH}-unknown-linux-gnu");
    let mut build = cargo();
    build.args(["build", "--locked", "--release", "--package=tracer-user", "--target", &target]);
    build.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static");
    let [built] = command::build(build.env("CARGO_PROFILE_RELEASE_DEBUG", "false"), ["tracer"])?;

    let dist = paths::target().join("dist");
    paths::empty(&dist)?;
    let binary = dist.join(format!("tracer-{}-{ARCH}", env!("CARGO_PKG_VERSION")));
    fs::copy(built, &binary)?;
    let deb = deb::build(&binary, &dist)?;
    println!("wrote {}\nwrote {}", binary.display(), deb.display());
    if options.check { check::all(&binary, &deb) } else { Ok(()) }
}

/// Packages the crates that can be published.
pub fn package(flags: &[&str]) -> Result<()> {
    let crates = ["--workspace", "--exclude=tracer-ebpf", "--exclude=xtask"];
    cargo().args(["package", "--quiet", "--locked", "--allow-dirty"]).args(crates).args(flags).run()
}
