//! `tracer symbolize` writes a copy of a trace with source lines and inlined frames.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::copy::CopyArgs;
use super::{output, units, warnings};
use tracer_format::store::Writer;
use tracer_symbols::symbolize::{Search, Summary, symbolize};

/// A warning names at most this many files.
const SHOWN: usize = 5;

#[derive(clap::Args)]
#[command(after_help = "Debug info that is not on this machine is fetched from the servers in \
                        DEBUGINFOD_URLS, if that is set.")]
pub struct Args {
    #[command(flatten)]
    copy: CopyArgs,

    /// Also look here, for NAME, NAME.debug, NAME.dwp, .dwo files and .build-id/; repeatable
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let trace = args.copy.open()?;
    let destination = args.copy.destination(&trace)?;
    let directories = args.debug_dir.iter().map(|dir| {
        dir.canonicalize().with_context(|| format!("cannot use --debug-dir {}", dir.display()))
    });
    let mut search = Search::new(directories.collect::<Result<_>>()?);

    let (rows, summary) = symbolize(&trace, &mut search)?;
    Writer::copy(&trace, destination, &rows)?;

    warnings::warn_of_whole(&trace)?;
    if trace.is_live() {
        output::warn("it is still recording, so the copy reads as one that ended abruptly here");
    }
    search.faults().iter().for_each(|fault| output::warn(fault));
    warn_of(
        missing_modules(&summary, true),
        "no debug info was found",
        "install it, or use --debug-dir or DEBUGINFOD_URLS",
    );
    warn_of(
        missing_modules(&summary, false),
        "no build id was recorded",
        "link with --build-id, and record again",
    );
    warn_of(
        summary.missing_split.iter().map(|path| path.display().to_string()).collect(),
        "no split DWARF with the right id was found",
        "name the directory of this build's .dwo files or .dwp package with --debug-dir",
    );
    output::note(&format!(
        "wrote {}: {} of {} got a line and {} a name; {} added",
        args.copy.output.display(),
        units::count(summary.located),
        units::quantity(summary.frames, "frame", "frames"),
        units::count(summary.named),
        units::quantity(summary.inlined, "inlined frame", "inlined frames"),
    ));
    Ok(ExitCode::SUCCESS)
}

/// Returns the modules for which nothing was found: either those with a build id, or those without
/// one.
fn missing_modules(summary: &Summary, with_build_id: bool) -> Vec<String> {
    let modules = summary.missing.iter().filter(|(_, has_id)| *has_id == with_build_id);
    modules.map(|(module, _)| module.to_string()).collect()
}

fn warn_of(mut names: Vec<String>, cause: &str, remedy: &str) {
    if names.len() > SHOWN {
        let more = names.split_off(SHOWN).len();
        names.push(format!("and {more} more"));
    }
    if !names.is_empty() {
        output::warn(&format!("{cause} for {}; {remedy}", names.join(", ")));
    }
}
