//! Runs a scenario's `record.sh`, which plants the causes and records them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

use anyhow::{Context, Result, ensure};

use super::scenarios::Scenario;
use crate::command::{Run, as_root};
use crate::{paths, servers, setup};

/// Fills each of `dirs`, whose names say which row it is for.
pub fn scenario(scenario: &Scenario, tracer: &Path, dirs: &[PathBuf]) -> Result<()> {
    setup::debian_packages()?;
    for dir in dirs.iter().filter(|dir| dir.exists()) {
        ensure!(dir.join("TRUTH").exists(), "{} is in the way; move it", dir.display());
    }
    let builds = paths::target().join("investigations");
    fs::create_dir_all(&builds)?;
    // Commits must reach a disk, and /tmp may be in memory.
    let work = tempfile::Builder::new().prefix("investigate").tempdir_in("/var/tmp")?;

    // Without sudo's variables, tracer runs a build as root too.
    let mut command = as_root("env");
    command.args(["-uSUDO_UID", "-uSUDO_GID", "-uSUDO_USER", "-uMAKEFLAGS", "-uCARGO_MAKEFLAGS"]);
    for name in ["PATH", "HOME", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"] {
        command.args(env::var_os(name).map(|value| setting(name, value.as_ref())));
    }
    command.args([setting("TRACER", tracer), setting("BUILDS", &builds)]);
    if scenario.docker {
        let answers = as_root("docker").arg("info").succeeds();
        ensure!(answers, "the scenario {} needs a Docker engine, and none answers", scenario.name);
        servers::fetch()?;
        command.arg(setting("SERVERS", &fs::canonicalize(paths::target().join("servers"))?));
        command.arg(setting("PYTHON_PACKAGES", &python_packages(scenario)?));
    } else {
        // Whatever else the machine does should not become a cause of its own.
        command.args(["nice", "-n", "-10"]);
        // Nothing outlives the scenario, and nothing else can reach its ports.
        command.args(["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "--net"]);
    }
    let script = scenario.dir().join("record.sh");
    let outcome = command.arg("bash").arg(&script).args(dirs).current_dir(&work).status();

    let me = fs::metadata("/proc/self")?;
    let made = iter::once(&builds).chain(dirs).filter(|dir| dir.exists());
    as_root("chown").args(["-R", &format!("{}:{}", me.uid(), me.gid())]).args(made).run()?;
    as_root("rm").arg("-rf").arg(work.keep()).run()?;
    let status = outcome.with_context(|| format!("cannot run {}", script.display()))?;
    ensure!(status.success(), "{} failed ({status})", script.display());
    Ok(())
}

fn setting(name: &str, path: &Path) -> String {
    format!("{name}={}", path.display())
}

/// Installs the scenario's `requirements.txt` for Debian's Python, which its image has.
fn python_packages(scenario: &Scenario) -> Result<PathBuf> {
    let requirements = scenario.dir().join("requirements.txt");
    let digest = Command::new("sha256sum").arg(&requirements).read()?;
    paths::cached(&format!("{}-{digest:.12}", scenario.name), |dir| {
        eprintln!("Installing the Python packages of the scenario {}", scenario.name);
        setup::python_packages()?;
        Command::new(paths::target().join("venv/bin/pip"))
            .args(["--python", "/usr/bin/python3", "install", "--quiet", "--target"])
            .arg(dir)
            .args(["--disable-pip-version-check", "--root-user-action=ignore", "--requirement"])
            .arg(&requirements)
            .run()
    })
}
