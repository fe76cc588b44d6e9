//! The optional parts of the Rust toolchain, and what stands in where rustup cannot supply them.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::command::Run;
use crate::paths;

/// The eBPF objects are built with this compiler. Change it and rebuild them together.
pub const RUSTC_VERSION: &str = "1.95.0";
pub const ARM64_TARGET: &str = "aarch64-unknown-linux-gnu";
const LIBRARY: &str = "lib/rustlib/src/rust/library";

fn sysroot() -> Result<PathBuf> {
    Ok(Command::new("rustc").args(["--print", "sysroot"]).read()?.trim_end().into())
}

/// Returns whether `dir` exists, after asking rustup for the part that holds it if it did not.
fn obtain(dir: &Path, kind: &str, name: &str) -> bool {
    dir.exists() || {
        eprintln!("Installing {name} with rustup");
        Command::new("rustup").args([kind, "add", name]).succeeds() && dir.exists()
    }
}

/// The standard library's sources, which are installed if need be.
pub fn library_sources() -> Result<PathBuf> {
    let in_sysroot = sysroot()?.join(LIBRARY);
    let name = format!("rust-src-{RUSTC_VERSION}");
    let in_cache = paths::cache().join(&name).join("prefix").join(LIBRARY);
    if !in_cache.exists() && obtain(&in_sysroot, "component", "rust-src") {
        return Ok(in_sysroot);
    }
    paths::cached(&name, |dir| {
        eprintln!("rustup could not; installing rust-src from conda-forge");
        from_conda_forge(&format!("rust-src={RUSTC_VERSION}"), &dir.join("prefix"))
    })?;
    Ok(in_cache)
}

/// Installs a package into `prefix`, without what it depends on.
pub fn from_conda_forge(package: &str, prefix: &Path) -> Result<()> {
    Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--no-deps", "--channel=conda-forge", "--prefix"])
        .args([prefix, package.as_ref()])
        .run()
}

/// Makes `cargo` compile the standard library's `crates` from source.
pub fn build_std(cargo: &mut Command, crates: &str) -> Result<()> {
    cargo
        .arg(format!("-Zbuild-std={crates}"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library_sources()?);
    Ok(())
}

/// Returns whether a prebuilt standard library for arm64 is there, after trying to install one.
pub fn obtain_arm64_std() -> Result<bool> {
    Ok(obtain(&sysroot()?.join("lib/rustlib").join(ARM64_TARGET), "target", ARM64_TARGET))
}
