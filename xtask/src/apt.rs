//! Debian packages, downloaded and unpacked without installing them.
//!
//! apt runs on the machine's sources but with lists of its own, so it needs no privilege, and
//! learns of arm64 without `dpkg --add-architecture`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};

use crate::command::Run;
use crate::paths;

pub struct Apt {
    state: PathBuf,
}

impl Apt {
    /// The package lists are fetched on first use, and once for the whole process.
    pub fn get() -> Result<&'static Self> {
        static APT: OnceLock<Result<Apt>> = OnceLock::new();
        let apt = APT.get_or_init(|| Self::new(paths::target().join("apt")));
        apt.as_ref().map_err(|error| anyhow!("cannot set apt up: {error:#}"))
    }

    fn new(state: PathBuf) -> Result<Self> {
        fs::create_dir_all(state.join("lists/partial"))?;
        let dir = state.display();
        let settings = format!(
            r#"Dir::State::Lists "{dir}/lists";
            Dir::Cache "{dir}";
            Dir::Cache::pkgcache "pkgcache.bin";
            APT::Sandbox::User "root";
            Acquire::Languages "none";
            Acquire::Retries "3";
            #clear APT::Architectures;
            APT::Architectures {{ "amd64"; "arm64"; }};
            #clear APT::Update;
            #clear Acquire::IndexTargets::deb::DEP-11;
            "#
        );
        let settings: Vec<_> = settings.lines().map(str::trim).collect();
        fs::write(state.join("apt.conf"), settings.join("\n"))?;
        let apt = Self { state };
        // One unreachable source need not matter. If it does, a package will be reported missing.
        if !apt.command("apt-get").arg("update").succeeds() {
            eprintln!("warning: `apt-get update` could not read every source");
        }
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("-c").arg(self.state.join("apt.conf")).env("LC_ALL", "C");
        command
    }

    /// Among the packages whose names match `pattern`, this returns the one with the highest
    /// numbers in its name.
    pub fn newest(&self, pattern: &str) -> Result<String> {
        let found = self.command("apt-cache").args(["search", "--names-only", pattern]).read()?;
        let names = found.lines().filter_map(|line| line.split_whitespace().next());
        let newest = names.max_by_key(|name| numbers(name));
        newest.map(String::from).with_context(|| {
            format!("apt offers no package like {pattern}; Debian 12's security archive has them")
        })
    }

    /// `packages`, and whatever they depend on that this machine lacks.
    pub fn with_dependencies(&self, packages: &[&str]) -> Result<Vec<String>> {
        let plan = self
            .command("apt-get")
            .args(["install", "--simulate", "--reinstall", "--no-install-recommends"])
            .args(packages)
            .read()?;
        let names = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        Ok(names.map(String::from).collect())
    }

    pub fn unpack(&self, packages: &[String], into: &Path) -> Result<()> {
        let downloads = tempfile::tempdir_in(&self.state)?;
        let mut download = self.command("apt-get");
        download.args(["download", "-qq"]).args(packages).current_dir(&downloads).run()?;
        for archive in paths::files_below(downloads.path())? {
            Command::new("dpkg").arg("-x").arg(archive).arg(into).run()?;
        }
        Ok(())
    }
}

fn numbers(name: &str) -> Vec<u64> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

#[test]
fn kernel_packages_are_ordered_by_number() {
    assert!(numbers("linux-image-6.12.100+deb12") > numbers("linux-image-6.12.99+deb12"));
    assert!(numbers("linux-image-6.1.0-10-cloud") > numbers("linux-image-6.1.0-9-cloud"));
}
