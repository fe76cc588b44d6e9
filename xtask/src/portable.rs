//! `cargo xtask portable`: checks that the crates which only read traces compile for macOS.

use anyhow::Result;

use crate::command::{Run, cargo};
use crate::{paths, toolchain};

const TARGET: &str = "aarch64-apple-darwin";
const PACKAGES: [&str; 3] = ["tracer-format", "tracer-analysis", "tracer-user"];
/// The `links` keys of the crates whose build scripts compile C. There is no C compiler for macOS
/// here, and a check links nothing, so cargo is told to skip those scripts.
const C_LIBRARIES: [&str; 2] = ["zstd", "ring_core_0_17_14_"];

#[derive(Default, clap::Args)]
pub struct Options {
    /// Check only this crate
    #[arg(short, long, value_name = "CRATE")]
    package: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let mut cargo = cargo();
    cargo.args(["check", "--locked", "--target", TARGET]);
    // Build scripts notice `RUSTC_BOOTSTRAP`, so a shared directory would be rebuilt each time.
    cargo.arg("--target-dir").arg(paths::target().join("macos"));
    toolchain::build_std(&mut cargo, "std")?;
    cargo.args(["-Zwarnings", "--config=build.warnings='deny'"]);
    cargo
        .args(C_LIBRARIES.map(|name| format!("--config=target.{TARGET}.{name}.rustc-link-lib=[]")));
    let all = PACKAGES.map(String::from);
    let packages = if options.package.is_empty() { &all[..] } else { &options.package };
    cargo.args(packages.iter().map(|name| format!("--package={name}"))).run()
}
