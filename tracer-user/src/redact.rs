//! `tracer redact` copies a trace without the data that identifies its owner.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;

use super::copy::{CopyArgs, lies_in};
use super::output;
use tracer_format::redact::{DataKind, Redactor};
use tracer_format::store::Writer;

#[derive(clap::Args)]
#[command(
    after_help = "The copy has no arguments, paths or addresses. Hosts, users, containers and \
                        pods get aliases. Times, and the names of threads, functions and binaries, stay.

Examples:
  tracer redact -o shared
  tracer redact /var/lib/tracer/trace -o shared --keep containers,pods"
)]
pub struct Args {
    #[command(flatten)]
    copy: CopyArgs,

    /// Leave these as they are
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    keep: Vec<DataKind>,

    /// Derive the aliases from this secret, so that they match across hosts and boots [default: the boot's id]
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let trace = args.copy.open()?;
    let path = &args.copy.output;
    ensure!(
        !lies_in(path, trace.directory().unwrap_or(trace.path())),
        "the copy cannot replace the trace itself or lie inside it; give -o another path"
    );
    let mut redactor = Redactor::new(trace.header(), &args.keep, args.key.as_deref())?;
    let damage = Writer::rewrite(&trace, args.copy.destination(&trace)?, &mut redactor)?;

    damage.iter().for_each(|what| output::warn(what));
    if trace.is_live() {
        output::warn("it is still recording, so the copy reads as one that ended abruptly here");
    }
    output::note(&format!(
        "wrote {}; it still names threads, functions and binaries, so look at `tracer report` before you share it",
        path.display()
    ));
    Ok(ExitCode::SUCCESS)
}
