//! Debian's servers, for tests to run as private copies. Installing them would start them.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::Result;

use crate::apt::Apt;
use crate::command::Run;
use crate::paths;

const PACKAGES: [&str; 5] = [
    "mariadb-client-core",
    "mariadb-server-core",
    "nginx",
    "postgresql-15",
    "postgresql-client-15",
];

/// Leaves them unpacked in `target/servers`.
pub fn fetch() -> Result<()> {
    let dir = paths::cached(&PACKAGES.join("+"), |dir| {
        eprintln!("Fetching {}", PACKAGES.join(", "));
        let apt = Apt::get()?;
        apt.unpack(&apt.with_dependencies(&PACKAGES)?, dir)?;
        // They run as nobody.
        Command::new("chmod").args(["-R", "a+rX"]).arg(dir).run()
    })?;
    let link = paths::target().join("servers");
    if link.is_symlink() {
        fs::remove_file(&link)?;
    }
    Ok(symlink(dir, link)?)
}
