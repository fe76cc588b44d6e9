//! Installs other versions of runtimes and compilers from conda-forge, for the wide tests.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use super::{need_program, run};

/// Returns the directory with the programs of `packages`, such as `python=3.14 python-freethreading`.
/// They are installed into the cache on first use.
pub fn conda(packages: &str) -> String {
    let home = || env::home_dir().unwrap().join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    let cache = cache.join("tracer-xtask/conda");
    let prefix = cache.join(packages.replace(|it: char| !it.is_alphanumeric() && it != '.', "-"));
    fs::create_dir_all(&cache).unwrap();
    let lock = fs::File::open(&cache).unwrap();
    lock.lock().unwrap();
    let done = prefix.join(".complete");
    if !done.exists() {
        need_program("micromamba");
        let mut create = Command::new("micromamba");
        create.args(["create", "--yes", "--quiet", "--channel=conda-forge", "--prefix"]);
        run(create.arg(&prefix).args(packages.split(' '))).exited(0);
        fs::write(done, "").unwrap();
    }
    format!("{}/bin", prefix.display())
}
