//! Stands between cargo and rustc to keep this machine out of the eBPF objects.
//!
//! `--remap-path-prefix` alone is not enough: cargo hashes the location of the standard library's
//! sources and the host's triple into `-C metadata`, and from there they reach every symbol name.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// Set in the environment of a cargo whose `RUSTC_WRAPPER` is this program.
pub const REQUEST: &str = "TRACER_XTASK_WRAP_RUSTC";

pub fn is_requested() -> bool {
    env::var_os(REQUEST).is_some()
}

pub fn run() -> Result<()> {
    let mut args = env::args_os().skip(1);
    let mut rustc = Command::new(args.next().context("no compiler was named")?);
    let args: Vec<OsString> = args.collect();
    let is_metadata = |arg: &OsString| arg.as_encoded_bytes().starts_with(b"metadata=");

    if args.iter().any(|arg| arg == super::TARGET) && args.iter().any(is_metadata) {
        let package = format!("{}-{}", env::var("CARGO_PKG_NAME")?, env::var("CARGO_PKG_VERSION")?);
        let metadata = OsString::from(format!("metadata={package}"));
        rustc.args(args.iter().map(|arg| if is_metadata(arg) { &metadata } else { arg }));

        // Cargo names our own files relative to the workspace and runs rustc there. They stay
        // relative, so LLVM finds them and copies their lines into BTF, for the verifier's log.
        let cwd = env::current_dir()?;
        let home = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").context("no manifest")?);
        if package.starts_with("tracer-") {
            rustc.arg(remap(&cwd, "."));
        } else {
            rustc.args([remap(&cwd, &package), remap(&home, &package)]);
        }
        if let Some(generated) = env::var_os("OUT_DIR") {
            rustc.arg(remap(generated.as_ref(), &format!("{package}/out")));
        }
    } else {
        rustc.args(args);
    }
    Err(rustc.exec()).context("cannot start the compiler")
}

fn remap(from: &Path, to: &str) -> String {
    format!("--remap-path-prefix={}={to}", from.display())
}
