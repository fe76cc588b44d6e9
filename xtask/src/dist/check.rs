//! Installs in every way, outside the checkout, and uses what that gives.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::command::{Run, as_root, cargo};
use crate::{paths, vm};

/// This script needs `tracer` on PATH, and nothing else but what BusyBox has.
const USE: &str = "set -e
tracer record -o trace -- sh -c 'sleep 0.3; ls /' > /dev/null
tracer report trace > said; cat said; grep -q 'WHO USED THE CPU' said
tracer explain trace > said; cat said; grep -q 'sleep [0-9]* *sleeping' said";

pub fn all(binary: &Path, deb: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let use_from = |root: &str| {
        let script = format!("trap 'rm -rf trace said' EXIT; PATH=$PWD/{root}/bin:$PATH; {USE}");
        as_root("sh").args(["-c", &script]).current_dir(&scratch).run()
    };
    println!("\n==> the package");
    Command::new("dpkg").arg("--extract").args([deb, &scratch.path().join("deb")]).run()?;
    use_from("deb/usr")?;
    let extras = "cd deb/usr/share; zgrep -q buffer man/man1/tracer-record.1.gz
        . bash-completion/completions/tracer; COMP_WORDS=(tracer nei) COMP_CWORD=1
        _tracer tracer nei tracer; test $COMPREPLY = neighbors";
    Command::new("bash").args(["-ec", extras]).current_dir(&scratch).run()?;

    println!("\n==> the static binary, in a bare guest");
    vm::run_bare(binary, USE)?;

    println!("\n==> the latest commit, by git");
    let url = format!("file://{}", paths::root().display());
    let mut install = cargo();
    install.args(["install", "--locked", "--git", &url, "tracer-user", "--root", "git"]);
    install.arg("--target-dir").arg(paths::target()).current_dir(&scratch).run()?;
    use_from("git")?;

    println!("\n==> the crates");
    super::package(&[])
}
