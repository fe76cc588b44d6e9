//! `cargo xtask ebpf`: builds the checked-in eBPF objects, the same bytes on every machine.
//!
//! Cargo compiles `tracer-ebpf` through `wrapper`, which keeps this machine's paths out of the object,
//! and `strip` then drops the DWARF. Nothing here knows what the programs do.

mod strip;
pub mod wrapper;

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::command::{Run, cargo};
use crate::paths;
use crate::toolchain::{self, RUSTC_VERSION};

/// Another linker makes other bytes. Change this and rebuild the objects together.
pub const LINKER_VERSION: &str = "0.10.3";

const TARGET: &str = "bpfel-unknown-none";
const OUTPUT: &str = "tracer-recorder/bpf";

#[derive(clap::Args)]
pub struct Options {
    /// Rebuild and compare with what is checked in; write nothing
    #[arg(long)]
    check: bool,
    /// Build only this one, leaving the other object and the hash of the sources as they are
    #[arg(long)]
    arch: Option<Arch>,
    /// Run clippy on the programs instead
    #[arg(long, conflicts_with = "check")]
    clippy: bool,
}

pub fn run(options: &Options) -> Result<()> {
    if options.clippy { clippy(options.arch) } else { update(options) }
}

pub fn check() -> Result<()> {
    update(&Options { check: true, arch: None, clippy: false })
}

/// Without bpf-linker, this shows whether the sources have changed since the objects were built.
pub fn check_hashes() -> Result<()> {
    let name = format!("{OUTPUT}/sources.sha256");
    ensure!(
        fs::read_to_string(paths::root().join(&name))? == hash_sources()?,
        "the sources have changed since {name} was written. Run `cargo xtask ebpf` and commit the result"
    );
    println!("{name} is up to date");
    Ok(())
}

fn update(options: &Options) -> Result<()> {
    require_tools()?;
    let mut files = Vec::new();
    for arch in Arch::selected(options.arch) {
        files.push((format!("{OUTPUT}/tracer-{arch}.o"), build(arch)?));
    }
    if options.arch.is_none() {
        files.push((format!("{OUTPUT}/sources.sha256"), hash_sources()?.into_bytes()));
    }

    let mut stale = Vec::new();
    for (name, bytes) in files {
        let path = paths::root().join(&name);
        if fs::read(&path).is_ok_and(|old| old == bytes) {
            println!("{name} is up to date");
        } else if options.check {
            stale.push(name);
        } else {
            fs::create_dir_all(paths::root().join(OUTPUT))?;
            fs::write(&path, &bytes).with_context(|| format!("cannot write {name}"))?;
            println!("wrote {name} ({} bytes)", bytes.len());
        }
    }
    ensure!(
        stale.is_empty(),
        "not what the sources build: {}. Run `cargo xtask ebpf` and commit the result",
        stale.join(", ")
    );
    Ok(())
}

/// Clippy runs once for each architecture, since parts of the programs are compiled for only one.
pub fn clippy(only: Option<Arch>) -> Result<()> {
    Arch::selected(only)
        .into_iter()
        .try_for_each(|arch| cargo_for_bpf("clippy", arch)?.args(["--", "--deny=warnings"]).run())
}

fn require_tools() -> Result<()> {
    let rustc = Command::new("rustc").arg("--version").read()?;
    ensure!(
        rustc.split_whitespace().nth(1) == Some(RUSTC_VERSION),
        "the eBPF objects are made with rustc {RUSTC_VERSION}, and this is {}, which would make \
         different bytes. Run `rustup toolchain install {RUSTC_VERSION}`, then use \
         `cargo +{RUSTC_VERSION} xtask`",
        rustc.trim()
    );
    ensure!(
        has_linker(),
        "the eBPF objects are made with bpf-linker {LINKER_VERSION}, which is not on PATH. \
         `cargo xtask setup` installs it"
    );
    Ok(())
}

pub fn has_linker() -> bool {
    let version = Command::new("bpf-linker").arg("--version").output();
    version.is_ok_and(|output| {
        let text = [output.stdout, output.stderr].concat();
        String::from_utf8_lossy(&text).split_whitespace().any(|word| word == LINKER_VERSION)
    })
}

fn build(arch: Arch) -> Result<Vec<u8>> {
    cargo_for_bpf("build", arch)?.run()?;
    let path = paths::target().join("ebpf").join(TARGET).join("ebpf/tracer-ebpf");
    let object = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    strip::without_dwarf(&object).with_context(|| format!("{} is malformed", path.display()))
}

fn cargo_for_bpf(subcommand: &str, arch: Arch) -> Result<Command> {
    let arch = format!("--cfg=bpf_target_arch=\"{arch}\"");
    let flags = [&arch, "-Ctarget-cpu=v3", "-Clink-arg=--btf"];
    let mut cargo = cargo();
    cargo
        .args([subcommand, "--package=tracer-ebpf", "--bin=tracer-ebpf", "--profile=ebpf"])
        .args(["--target", TARGET, "--target-dir"])
        .arg(paths::target().join("ebpf"))
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("RUSTC_WRAPPER", paths::xtask()?)
        .env(wrapper::REQUEST, "1");
    toolchain::build_std(&mut cargo, "core")?;
    Ok(cargo)
}

/// The hashes are in the format of `sha256sum --check`, so that staleness shows without an eBPF toolchain.
fn hash_sources() -> Result<String> {
    let mut sha256sum = Command::new("sha256sum");
    for package in ["tracer-common", "tracer-ebpf"] {
        sha256sum.arg(format!("{package}/Cargo.toml"));
        for file in paths::files_below(&paths::root().join(package).join("src"))? {
            if file.extension().is_some_and(|extension| extension == "rs") {
                sha256sum.arg(file.strip_prefix(paths::root())?);
            }
        }
    }
    sha256sum.current_dir(paths::root()).read()
}
