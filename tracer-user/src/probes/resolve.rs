//! Finds the files that BINARY means.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, bail};

use crate::symbols::root::Found;
use crate::symbols::{Pid, maps};

pub struct Binary {
    pub file: File,
    pub path: PathBuf,
    /// Device and inode.
    pub identity: (u64, u64),
}

/// At least one file, and several if the processes see different ones.
pub fn binaries(name: &str, roots: &[Pid]) -> Result<Vec<Binary>> {
    let mut files = Files::default();
    if name.contains('/') {
        files.add_path(Path::new(name), roots).with_context(|| match roots {
            [] => format!("cannot open {name}"),
            _ => format!("cannot open {name} as the traced processes see it"),
        })?;
    } else {
        files.add_mapped(name, roots)?;
        for directory in env::split_paths(&env::var_os("PATH").unwrap_or_default()) {
            if !files.0.is_empty() || files.add_path(&directory.join(name), roots).is_ok() {
                break;
            }
        }
        if files.0.is_empty() {
            let mapped = if roots.is_empty() { "" } else { "mapped by the traced processes or " };
            let example = if Path::new(name).is_file() { "./" } else { "/path/to/" };
            bail!("no file named {name} is {mapped}on PATH; give its path, as in {example}{name}");
        }
    }
    Ok(files.0.into_values().collect())
}

#[derive(Default)]
struct Files(BTreeMap<(u64, u64), Binary>);

impl Files {
    fn add(&mut self, found: &Found, path: &Path) -> io::Result<()> {
        let identity = (found.metadata.dev(), found.metadata.ino());
        if let Entry::Vacant(entry) = self.0.entry(identity) {
            entry.insert(Binary { file: found.open()?, path: path.into(), identity });
        }
        Ok(())
    }

    fn add_path(&mut self, path: &Path, roots: &[Pid]) -> io::Result<()> {
        if roots.is_empty() || path.is_relative() {
            return self.add(
                &Found::at(path)?,
                &fs::canonicalize(path).or_else(|_| path::absolute(path))?,
            );
        }
        let mut failure = None;
        for &pid in roots {
            match Found::in_root(Some(pid), path) {
                Ok(found) => self.add(&found, path)?,
                Err(error) => failure = Some(error),
            }
            // After an upgrade, a process runs the file that used to be at the path.
            for region in maps::executable(pid) {
                if maps::path(&region) == path
                    && region.path != path
                    && let Ok(found) = Found::at(maps::link(pid, &region))
                {
                    self.add(&found, path)?;
                }
            }
        }
        failure.filter(|_| self.0.is_empty()).map_or(Ok(()), Err)
    }

    fn add_mapped(&mut self, name: &str, roots: &[Pid]) -> Result<()> {
        let mut seen = HashSet::new();
        for &pid in roots {
            for region in maps::executable(pid) {
                let path = maps::path(&region);
                if !is_named(path, name) || seen.contains(&region.identity) {
                    continue;
                }
                // A process may exit at any time; another one may have the same file.
                if let Ok(found) = Found::at(maps::link(pid, &region))
                    .or_else(|_| Found::in_root(Some(pid), &region.path))
                {
                    self.add(&found, path).with_context(|| format!("cannot open {path:?}"))?;
                    seen.insert(region.identity);
                }
            }
        }
        Ok(())
    }
}

/// `libc.so.6` also answers to `libc.so` and `libc`.
fn is_named(path: &Path, name: &str) -> bool {
    let rest = path.file_name().and_then(|file| file.as_bytes().strip_prefix(name.as_bytes()));
    let versioned = |rest: &[u8]| name.contains(".so") && rest.starts_with(b".");
    path.is_absolute()
        && rest.is_some_and(|rest| {
            rest.is_empty() || rest == b".so" || rest.starts_with(b".so.") || versioned(rest)
        })
}
