//! The `tracer` command: a system-wide Linux tracer that records into Parquet.
//!
//! Each subcommand parses its flags, asks `tracer-recorder` or `tracer-analysis`, and lays out the
//! answer as text or as a page. It works out nothing itself. The interface is the command line and
//! the trace format, so the library offers only [`run`].

// Some shared helpers serve only the recording commands, so unused code is looked for on Linux.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod check;
mod compact;
mod copy;
mod diff;
mod disks;
mod explain;
mod export;
mod file;
mod generate;
mod incident;
mod moment;
mod neighbors;
mod output;
mod progress;
mod query;
#[cfg(target_os = "linux")]
mod recording;
mod redact;
#[cfg(test)]
mod reference;
mod report;
mod rows;
mod select;
mod shell;
mod symbolize;
mod table;
mod titles;
mod units;
mod warnings;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[cfg(target_os = "linux")]
use recording::{ctl, doctor, list, record, top};

/// Records where the time went on a Linux host, and who is to blame.
#[derive(Parser)]
#[command(name = "tracer", version)]
#[command(after_help = "Examples:
  sudo tracer record -a -d 5s && tracer report       Where the machine's time goes
  sudo tracer record -- make -j8 && tracer explain   Why a command is slow
  sudo tracer record -a -d 5s --probe server:handle  Time each request, and then
  tracer explain --slowest handle                    say why the slowest was slow")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record a trace
    #[cfg(target_os = "linux")]
    Record(Box<record::Args>),
    /// Control a running recorder
    #[cfg(target_os = "linux")]
    Ctl(ctl::Args),
    /// Show who uses the CPUs, and who waits for them because of whom, as it happens
    #[cfg(target_os = "linux")]
    Top(top::Args),
    /// Say where the time went in a trace
    Report(report::Args),
    /// Say why a call, a thread or the launched command took as long as it did
    Explain(explain::Args),
    /// Say who kept whom waiting for a CPU or a disk: a neighbor, or a limit
    Neighbors(neighbors::Args),
    /// Say what changed between two traces, and what is only noise
    Diff(diff::Args),
    /// Write a trace for Perfetto, Chrome or pprof, or as folded stacks or a flame graph
    Export(export::Args),
    /// Verify that a trace is whole and consistent; exit 1 if it is not
    Check(check::Args),
    /// Run SQL over a trace with DuckDB
    Query(query::Args),
    /// Say what can be traced
    #[cfg(target_os = "linux")]
    List(list::Args),
    /// Copy a trace, adding files, lines and inlined frames from debug info
    Symbolize(symbolize::Args),
    /// Copy a trace, with one file for each table
    Compact(compact::Args),
    /// Copy a trace to share it, without what says whose it is
    Redact(redact::Args),
    /// Say what this host allows, and how to fix what it does not
    #[cfg(target_os = "linux")]
    Doctor(doctor::Args),
    /// Make manual pages or shell completions
    Generate(generate::Args),
    #[cfg(not(target_os = "linux"))]
    #[command(hide = true, aliases = ["ctl", "top", "list", "doctor"])]
    Record {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        ignored: Vec<OsString>,
    },
}

/// Runs the `tracer` command line. The first argument is the program's name.
///
/// It forks to launch a command, so call it before starting any thread.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let arguments = Vec::from_iter(arguments);
    #[cfg(target_os = "linux")]
    if recording::run_as_cleaner(&arguments) {
        return ExitCode::SUCCESS;
    }
    let result: anyhow::Result<ExitCode> = match Cli::try_parse_from(arguments) {
        Ok(cli) => match cli.command {
            #[cfg(target_os = "linux")]
            Command::Record(args) => record::run(*args),
            #[cfg(target_os = "linux")]
            Command::Ctl(args) => ctl::run(&args),
            #[cfg(target_os = "linux")]
            Command::Top(args) => top::run(args),
            #[cfg(target_os = "linux")]
            Command::Doctor(args) => doctor::run(&args),
            Command::Generate(args) => generate::run(&args),
            #[cfg(target_os = "linux")]
            Command::List(args) => list::run(&args),
            Command::Report(args) => report::run(&args),
            Command::Explain(args) => explain::run(&args),
            Command::Neighbors(args) => neighbors::run(&args),
            Command::Diff(args) => diff::run(&args),
            Command::Compact(args) => compact::run(&args),
            Command::Redact(args) => redact::run(&args),
            Command::Export(args) => export::run(&args),
            Command::Check(args) => check::run(&args),
            Command::Symbolize(args) => symbolize::run(&args),
            Command::Query(args) => query::run(&args),
            #[cfg(not(target_os = "linux"))]
            Command::Record { .. } => Err(anyhow::anyhow!(
                "this command needs Linux; record there, and copy the trace here to read it"
            )),
        },
        Err(error) => Err(error.into()),
    };
    result.unwrap_or_else(|error| match error.downcast::<clap::Error>() {
        Ok(usage) => {
            let _ = usage.print();
            ExitCode::from(if usage.use_stderr() { 2 } else { 0 })
        }
        #[cfg(target_os = "linux")]
        Err(error) if recording::print_refusal(&error) => ExitCode::FAILURE,
        Err(error) => {
            output::fail(&error);
            ExitCode::FAILURE
        }
    })
}
