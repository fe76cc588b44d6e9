//! Where things are kept.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The top of the checkout.
pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Cargo's output directory.
pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// This program. A build beside it replaces its file, after which `current_exe` names a deleted one.
pub fn xtask() -> Result<PathBuf> {
    Ok(std::path::absolute(env::args_os().next().context("xtask was started with no name")?)?)
}

/// `cargo xtask test` keeps the output of each step here.
pub fn test_logs() -> PathBuf {
    target().join("test-logs")
}

/// Downloads, which all of a user's checkouts share.
pub fn cache() -> PathBuf {
    let home = || env::home_dir().map_or_else(target, |home| home.join(".cache"));
    let base = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty());
    base.map_or_else(home, PathBuf::from).join("tracer-xtask")
}

/// Makes `dir` exist and be empty.
pub fn empty(dir: &Path) -> Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir).with_context(|| format!("cannot remove {}", dir.display()))?;
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))
}

/// The cache's directory `name`, which `fill` is asked to fill unless an earlier call finished.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let dir = cache().join(name);
    let done = dir.join(".complete");
    fs::create_dir_all(cache()).with_context(|| format!("cannot create {}", cache().display()))?;
    let lock = fs::File::create(cache().join(format!("{name}.lock")))?;
    lock.lock()?;
    if !done.exists() {
        empty(&dir)?;
        fill(&dir)?;
        fs::write(done, "")?;
    }
    Ok(dir)
}

/// Every file below `dir`, sorted.
pub fn files_below(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files.extend(files_below(&entry.path())?);
        } else {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
