//! Flags, messages and progress.

mod check;
mod class;
mod compact;
mod copy;
mod ctl;
mod debug;
mod diff;
mod doctor;
mod explain;
mod export;
mod file;
mod functions;
mod generate;
mod incident;
mod list;
mod list_containers;
mod moment;
mod neighbors;
mod output;
mod progress;
mod query;
mod record;
mod redact;
#[cfg(test)]
mod reference;
mod report;
mod rows;
mod scope;
mod select;
mod symbolize;
mod table;
mod titles;
mod top;
mod units;
mod warnings;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::kernel::uprobes;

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
    Record(Box<record::Args>),
    /// Steer a running recorder
    Ctl(ctl::Args),
    /// Show who uses the CPUs, and who waits for them because of whom, as it happens
    Top(top::Args),
    /// Say where the time went in a trace
    Report(report::Args),
    /// Say why a call, a thread or the launched command took as long as it did
    Explain(explain::Args),
    /// Say who kept whom waiting for a CPU: a neighbor, or a quota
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
    List(list::Args),
    /// Copy a trace, adding files, lines and inlined frames from debug info
    Symbolize(symbolize::Args),
    /// Copy a trace, with one file for each table
    Compact(compact::Args),
    /// Copy a trace to share it, without what says whose it is
    Redact(redact::Args),
    /// Say what this host allows, and how to mend what it does not
    Doctor(doctor::Args),
    /// Make manual pages or shell completions
    Generate(generate::Args),
}

/// Runs the `tracer` command line. The first argument is the program's name.
///
/// It forks to launch a command, so call it before starting any thread.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let arguments = Vec::from_iter(arguments);
    if let [name, group] = &arguments[..]
        && name == uprobes::CLEANER
    {
        uprobes::clean_up(&group.to_string_lossy());
        return ExitCode::SUCCESS;
    }
    let result: anyhow::Result<ExitCode> = match Cli::try_parse_from(arguments) {
        Ok(cli) => match cli.command {
            Command::Record(args) => record::run(*args),
            Command::Ctl(args) => ctl::run(&args),
            Command::Top(args) => top::run(args),
            Command::Doctor(args) => doctor::run(&args),
            Command::Generate(args) => generate::run(&args),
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
        },
        Err(error) => Err(error.into()),
    };
    result.unwrap_or_else(|error| match error.downcast::<clap::Error>() {
        Ok(usage) => {
            let _ = usage.print();
            ExitCode::from(if usage.use_stderr() { 2 } else { 0 })
        }
        Err(error) => {
            output::fail(&error);
            ExitCode::FAILURE
        }
    })
}
