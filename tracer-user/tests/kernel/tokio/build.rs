//! Builds the programs that use tokio, and keeps them for later tests.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::shapes::SOURCES;
use crate::support::*;

const RELAY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../xtask/investigations/tokio/relay.rs");

/// Builds `./NAME` with a profile of cargo's: `dev`, `release` or `lto`. With the workspace's lock
/// file, its crates are those that building tracer has already downloaded.
pub fn build(name: &str, profile: &str) {
    let parent = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (package, owner) = (parent.join("tokio"), fs::metadata(parent).unwrap());
    fs::create_dir_all(&package).unwrap();
    let lock = File::open(&package).unwrap();
    lock.lock().unwrap();
    let source = if name == "relay" { RELAY.into() } else { format!("{SOURCES}/tokio/{name}.rs") };
    let manifest = format!(
        r#"
        bin = [{{ name = "{name}", path = "{source}" }}]
        package = {{ name = "workloads", edition = "2024" }}
        [dependencies.tokio]
        version = "1"
        features = ["rt-multi-thread", "net", "time", "io-util", "sync"]
        [profile]
        dev = {{ debug = false, incremental = false }}
        lto = {{ inherits = "release", lto = true, codegen-units = 1 }}
        [workspace]
        "#
    );
    fs::write(package.join("Cargo.toml"), manifest).unwrap();
    let versions = concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.lock");
    fs::copy(versions, package.join("Cargo.lock")).unwrap();
    for path in [package.join("Cargo.toml"), package.join("Cargo.lock"), package.clone()] {
        chown(path, Some(owner.uid()), Some(owner.gid())).unwrap();
    }

    // The tests run as root, but the toolchain and the downloaded crates are the user's.
    let mut cargo = Command::new(env!("CARGO"));
    cargo.uid(owner.uid()).gid(owner.gid()).current_dir(&package).env("HOME", env!("HOME"));
    cargo.envs(option_env!("CARGO_HOME").map(|home| ("CARGO_HOME", home)));
    cargo.env("RUSTC", Path::new(env!("CARGO")).with_file_name("rustc")).env("TMPDIR", &package);
    run(cargo.args(["build", "--offline", "--target-dir", "target", "--profile", profile]))
        .exited(0);
    let directory = if profile == "dev" { "debug" } else { profile };
    fs::copy(package.join("target").join(directory).join(name), name).unwrap();
}
