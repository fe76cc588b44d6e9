//! The flags and checks that the commands which write a copy of a trace share.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::process::{getegid, geteuid};

use tracer_format::store::{Destination, Owner, Trace};

#[derive(clap::Args)]
pub struct CopyArgs {
    /// The trace [default: the newest in the current directory]
    trace: Option<PathBuf>,

    /// Write the copy here
    #[arg(short, long, value_name = "DIR")]
    pub output: PathBuf,

    /// Replace DIR if it is a trace
    #[arg(long)]
    overwrite: bool,
}

impl CopyArgs {
    pub fn open(&self) -> Result<Trace> {
        Trace::open(self.trace.as_deref())
    }

    /// Checks that the copy may be written, and that it would replace neither `trace` nor the only
    /// good copy of a damaged file.
    pub fn destination(&self, trace: &Trace) -> Result<Destination> {
        ensure!(
            !lies_in(trace.path(), &self.output),
            "the copy cannot replace the trace itself; give -o another path"
        );
        ensure!(
            !(lies_in(&self.output, trace.path()) && self.output.exists()),
            "the copy cannot replace the trace itself, or a part of it; give -o another path"
        );
        if self.overwrite && self.output.read_dir().is_ok_and(|mut names| names.next().is_some()) {
            trace.verify()?;
            if let Some(damage) = trace.damage().first() {
                bail!(
                    "{damage}; {} may hold what is lost, so it is not replaced; give -o another path",
                    self.output.display()
                );
            }
        }
        let owner = Owner { uid: geteuid().as_raw(), gid: getegid().as_raw() };
        Destination::check(&self.output, self.overwrite, owner)
    }
}

/// Returns whether `path` is `directory` or lies below it. `path` need not exist yet.
pub fn lies_in(path: &Path, directory: &Path) -> bool {
    let Ok(path) = std::path::absolute(path) else { return false };
    let existing = path.ancestors().find_map(|path| path.canonicalize().ok());
    existing.is_some_and(|path| path.ancestors().any(|above| is_same(above, directory)))
}

/// Compares inodes and not paths, since one directory can be mounted in two places.
fn is_same(path: &Path, directory: &Path) -> bool {
    let inode = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    inode(path).is_some_and(|found| Some(found) == inode(directory))
}
