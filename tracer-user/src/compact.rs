//! `tracer compact` copies a trace into as few files as possible.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::copy::{CopyArgs, lies_in};
use super::{output, units, warnings};
use tracer_format::store::{Trace, Writer};

pub type Args = CopyArgs;

pub fn run(args: &Args) -> Result<ExitCode> {
    let trace = args.open()?;
    ensure!(
        !trace.is_live(),
        "{} is still recording; compact it once it has ended",
        trace.path().display()
    );
    ensure!(
        !lies_in(&args.output, trace.path()),
        "the copy cannot replace the trace itself or lie inside it; give -o another path"
    );
    Writer::compact(&trace, args.destination(&trace)?)?;

    let copy = Trace::open(Some(&args.output))?;
    warnings::warn_of_whole(&trace)?;
    if let incidents @ 1.. = trace.other_incidents()?.len() as u64 {
        let incidents = units::quantity(incidents, "incident", "incidents");
        output::warn(&format!(
            "the copy lacks {incidents} of that directory; compact each by name"
        ));
    }
    let version = &trace.header().tracer_version;
    if version_numbers(version) > version_numbers(env!("CARGO_PKG_VERSION")) {
        output::warn(&format!(
            "tracer {version} recorded it; the copy lacks the tables, columns and words that this tracer does not know"
        ));
    }
    // The manifest of a trace that another program wrote counts no files.
    let before =
        (!trace.manifest().files.is_empty()).then(|| format!(", from {}", size_and_files(&trace)));
    let path = args.output.display();
    let after = size_and_files(&copy);
    output::note(&format!("wrote {path}: {after}{}", before.unwrap_or_default()));
    Ok(ExitCode::SUCCESS)
}

fn version_numbers(version: &str) -> Vec<u64> {
    version.split('.').map_while(|part| part.parse().ok()).collect()
}

fn size_and_files(trace: &Trace) -> String {
    let manifest = trace.manifest();
    let files = manifest.files.values().fold(0, |sum: u64, &files| sum.saturating_add(files));
    format!("{} in {}", units::size(manifest.bytes), units::quantity(files, "file", "files"))
}
