//! `tracer compact`

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rustix::process::{getegid, geteuid};

use super::{output, units, warnings};
use crate::store::{Destination, Owner, Trace, Writer};

#[derive(clap::Args)]
pub struct Args {
    /// The trace [default: the newest in the current directory]
    trace: Option<PathBuf>,

    /// Write the copy here
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,

    /// Replace DIR if it is a trace
    #[arg(long)]
    overwrite: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let trace = Trace::open(args.trace.as_deref())?;
    ensure!(
        !trace.is_live(),
        "{} is still recording; compact it once it has ended",
        trace.path().display()
    );
    ensure!(
        !lies_in(&args.output, trace.path()),
        "the copy cannot replace the trace itself or lie inside it; give -o another path"
    );
    let owner = Owner { uid: geteuid().as_raw(), gid: getegid().as_raw() };
    Writer::compact(&trace, Destination::check(&args.output, args.overwrite, owner)?)?;

    let copy = Trace::open(Some(&args.output))?;
    warnings::warn_of_whole(&copy)?;
    let version = &trace.header().tracer_version;
    if numbers(version) > numbers(env!("CARGO_PKG_VERSION")) {
        output::warn(&format!(
            "tracer {version} recorded it; the copy lacks the tables, columns and words that this tracer does not know"
        ));
    }
    // The manifest of a trace that another program wrote counts no files.
    let was = (!trace.manifest().files.is_empty()).then(|| format!(", from {}", extent(&trace)));
    let (path, is) = (args.output.display(), extent(&copy));
    output::note(&format!("wrote {path}: {is}{}", was.unwrap_or_default()));
    Ok(ExitCode::SUCCESS)
}

/// `path` need not exist yet. One directory can be mounted in two places, so this goes by inodes.
fn lies_in(path: &Path, directory: &Path) -> bool {
    let inode = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let Ok(path) = std::path::absolute(path) else { return false };
    let existing = path.ancestors().find_map(|path| path.canonicalize().ok());
    existing.is_some_and(|path| path.ancestors().any(|above| inode(above) == inode(directory)))
}

fn numbers(version: &str) -> Vec<u64> {
    version.split('.').map_while(|part| part.parse().ok()).collect()
}

fn extent(trace: &Trace) -> String {
    let manifest = trace.manifest();
    let files = manifest.files.values().fold(0, |sum: u64, &files| sum.saturating_add(files));
    format!("{} in {}", units::size(manifest.bytes), units::quantity(files, "file", "files"))
}
