//! The Debian package. It depends on nothing, and starts nothing.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::command::{Run, cargo};
use crate::paths;

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/tracer"),
    ("fish", "usr/share/fish/vendor_completions.d/tracer.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_tracer"),
];

pub fn build(binary: &Path, output: &Path) -> Result<PathBuf> {
    let stage = tempfile::tempdir()?;
    let write = |path: &str, contents: &[u8]| {
        let path = stage.path().join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, contents))
    };
    let generate = || {
        let mut tracer = Command::new(binary);
        tracer.arg("generate");
        tracer
    };
    write("usr/bin/tracer", &fs::read(binary)?)?;
    let unit = fs::read(paths::root().join("deploy/tracer.service"))?;
    write("usr/lib/systemd/system/tracer.service", &unit)?;
    for (shell, path) in COMPLETIONS {
        write(path, generate().args(["completions", shell]).read()?.as_bytes())?;
    }
    let (pages, docs) = (stage.path().join("usr/share/man/man1"), "usr/share/doc/tracer");
    generate().arg("man").arg(&pages).run()?;
    Command::new("gzip").arg("-9nr").arg(&pages).run()?;
    write(&format!("{docs}/copyright"), copyright()?.as_bytes())?;
    let mut copy = Command::new("cp");
    copy.args(["-r", "README.md", "docs"]).arg(stage.path().join(docs));
    copy.current_dir(paths::root()).run()?;

    let (version, arch) =
        (env!("CARGO_PKG_VERSION"), Command::new("dpkg").arg("--print-architecture").read()?);
    let sizes =
        paths::files_below(stage.path())?.into_iter().map(|file| Ok(file.metadata()?.len()));
    let (arch, kib) = (arch.trim(), sizes.sum::<Result<u64>>()? / 1024);
    let control = format!(
        "Package: tracer\nVersion: {version}\nArchitecture: {arch}\nInstalled-Size: {kib}\n\
         Maintainer: The tracer project\nSection: devel\nPriority: optional\n\
         Description: system-wide Linux tracer that records into Parquet\n \
         It records context switches, wakeups, processes, samples and probed calls,\n \
         and says where the time went and who is to blame.\n"
    );
    write("DEBIAN/control", control.as_bytes())?;
    // The modes must not depend on the umask.
    let modes = "chmod -R u=rwX,go=rX . && chmod 755 usr/bin/tracer";
    Command::new("sh").args(["-c", modes]).current_dir(&stage).run()?;
    let deb = output.join(format!("tracer_{version}_{arch}.deb"));
    Command::new("dpkg-deb")
        .args(["--root-owner-group", "--build"])
        .args([stage.path(), &deb])
        .read()?;
    Ok(deb)
}

fn copyright() -> Result<String> {
    let tree = ["tree", "--package=tracer-user", "--edges=normal,no-proc-macro", "--prefix=none"];
    let tree = cargo().args(tree).args(["--no-dedupe", "--format={p}: {l}"]).read()?;
    let crates = BTreeSet::from_iter(tree.lines().filter(|line| !line.starts_with("tracer-")));
    Ok(format!(
        "tracer is under the MIT licence below or Apache-2.0, as you choose; its eBPF programs are under\n\
         MIT or GPL-2.0. The binary also holds the GNU C library (LGPL-2.1-or-later) and these crates,\n\
         whose source is on crates.io:\n\n\
         {}\n\n{}",
        Vec::from_iter(crates).join("\n"),
        fs::read_to_string(paths::root().join("LICENSE-MIT"))?
    ))
}
