//! `cargo xtask setup`: installs what the tests and benchmarks need and this machine lacks.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::command::{Run, as_root, cargo};
use crate::{ebpf, paths, servers, toolchain, vm};

/// Each Debian package, and a shell command that succeeds if it, or something as good, is there.
const PACKAGES: &[(&str, &str)] = &[
    ("binutils", "command -v objdump"),
    ("binutils-aarch64-linux-gnu", "command -v aarch64-linux-gnu-objdump"),
    ("busybox-static", "command -v busybox"),
    ("chromium", "command -v chromium"),
    ("curl", "command -v curl"),
    ("e2fsprogs", "test -x /sbin/mke2fs"),
    ("g++", "command -v c++"),
    ("gcc", "command -v cc"),
    ("gcc-12-multilib", "test -e /usr/lib32/libc.a"),
    ("gdb", "command -v gdb"),
    ("git", "command -v git"),
    ("golang-go", "command -v go"),
    ("iproute2", "command -v ip"),
    ("iptables", "command -v iptables"),
    ("libc6-arm64-cross", "test -e /usr/aarch64-linux-gnu/lib/libc.so.6"),
    ("libc6-dev", "test -e /usr/include/stdio.h"),
    ("libpython3.11", "ls /usr/lib/*/libpython3.11.so.1.0"),
    ("linux-perf", "perf --version"),
    ("make", "command -v make"),
    ("musl-tools", "command -v musl-gcc"),
    ("openjdk-17-jdk-headless", "javac --version"),
    ("nodejs", "command -v node"),
    ("python3", "test -x /usr/bin/python3"),
    ("python3-venv", "python3 -c 'import ensurepip'"),
    ("redis-tools", "command -v redis-benchmark"),
    ("strace", "command -v strace"),
    ("sudo", "command -v sudo"),
    ("systemtap-sdt-dev", "echo '#include <sys/sdt.h>' | cc -E -"),
    ("tmux", "command -v tmux"),
    ("util-linux", "command -v unshare && command -v setpriv"),
    ("xz-utils", "command -v xz"),
];

pub fn run() -> Result<()> {
    debian_packages()?;
    python_packages_for(true)?;
    downloads()?;
    cargo_deny()?;
    rust_tools()?;
    bpf_linker()
}

/// Fetches the Debian packages that the tests unpack and do not install.
pub fn downloads() -> Result<()> {
    servers::fetch()?;
    vm::fetch_for_smoke_test()
}

pub fn debian_packages() -> Result<()> {
    let lacking =
        PACKAGES.iter().filter(|(_, has)| !Command::new("sh").args(["-c", has]).succeeds());
    let missing: Vec<_> = lacking.map(|&(package, _)| package).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    eprintln!("Installing {names}");
    // One unreachable source fails the update and need not fail the installation.
    if let Err(error) = as_root("apt-get").args(["update", "-qq"]).run() {
        eprintln!("warning: {error:#}");
    }
    as_root("env")
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq"])
        .args(["--no-install-recommends", "--no-remove"])
        .args(&missing)
        .run()
        .with_context(|| format!("cannot install {names}; install them by hand and try again"))
}

pub fn python_packages() -> Result<()> {
    install_requirements("requirements.txt")
}

pub fn python_packages_for(full: bool) -> Result<()> {
    python_packages()?;
    if full { install_requirements("requirements-full.txt") } else { Ok(()) }
}

fn install_requirements(name: &str) -> Result<()> {
    let requirements = paths::root().join("xtask").join(name);
    let venv = paths::target().join("venv");
    let installed = venv.join(name);
    if fs::read(&installed).ok() == Some(fs::read(&requirements)?) {
        return Ok(());
    }
    eprintln!("Installing xtask/{name} into {}", venv.display());
    if !venv.join("bin/pip").exists() {
        Command::new("python3").args(["-m", "venv"]).arg(&venv).run()?;
    }
    Command::new(venv.join("bin/pip"))
        .args(["install", "--quiet", "--disable-pip-version-check", "--requirement"])
        .arg(&requirements)
        .run()?;
    fs::copy(requirements, installed)?;
    Ok(())
}

/// `PATH`, with the Python packages' programs first.
pub fn search_path() -> OsString {
    let mut path = paths::target().join("venv/bin").into_os_string();
    path.push(":");
    path.push(env::var_os("PATH").unwrap_or_default());
    path
}

/// conda-forge's build saves minutes of compiling.
pub fn cargo_deny() -> Result<PathBuf> {
    const VERSION: &str = "0.19.0";
    let dir = paths::cached(&format!("cargo-deny-{VERSION}"), |dir| {
        eprintln!("Installing cargo-deny");
        let prefix = dir.join("prefix");
        toolchain::from_conda_forge(&format!("cargo-deny={VERSION}"), &prefix).or_else(|_| {
            let package = format!("cargo-deny@{VERSION}");
            cargo().args(["install", "--locked", &package, "--root"]).arg(&prefix).run()
        })
    })?;
    Ok(dir.join("prefix/bin/cargo-deny"))
}

/// Installs the `component` that provides cargo's `subcommand`.
fn rust_component(subcommand: &str, component: &str) -> Result<()> {
    if cargo().args([subcommand, "--version"]).succeeds() {
        return Ok(());
    }
    Command::new("rustup").args(["component", "add", component]).run()
}

pub fn rust_tools() -> Result<()> {
    rust_component("fmt", "rustfmt")?;
    rust_component("clippy", "clippy")?;
    toolchain::library_sources()?;
    Ok(())
}

pub fn bpf_linker() -> Result<()> {
    if ebpf::has_linker() {
        return Ok(());
    }
    cargo().args(["install", "--locked", &format!("bpf-linker@{}", ebpf::LINKER_VERSION)]).run()
}
