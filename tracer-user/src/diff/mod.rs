//! `tracer diff`: turns flags into a question for [`tracer_analysis::diff`], and prints the answer.
//!
//! JSON and CSV are the answer's own serialization. For text, `headline`, `caveats` and `gate` put it
//! into sentences, and `tables` lays out its rows. This module decides nothing about what changed,
//! and only turns the gate's result into an exit status.

mod caveats;
mod gate;
mod headline;
mod labels;
mod parse;
mod tables;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};

use self::parse::{parse_metric, parse_percent};
use crate::output;
use crate::rows::RowsArgs;
use crate::select::FilterArgs;
use crate::table::Format;
use tracer_analysis::Selection;
use tracer_analysis::diff::{Both, Diff, Kind, NoTasks, Question, RowKey, diff};
use tracer_format::schema::Class;
use tracer_format::store::Trace;

const EXIT_ABOVE: u8 = 3;

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    /// Sampled CPU time, in a function itself and with its callees
    Function,
    /// What the launched command's critical path was doing: running, queued, sleeping and so on
    Path,
    /// Time blocked for each reason, waiting for a CPU, and throttled
    Reason,
    /// Each container's CPU, run-queue and throttled time
    Container,
    /// Each probed function's median, 99th percentile and total
    Call,
    /// The same for each route, statement or command
    Request,
}

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 3 if the metric rose above --fail-above, and 1 if the traces \
                        cannot tell whether it did."
)]
pub struct Args {
    /// The trace to compare with
    before: PathBuf,

    /// The trace of the change
    after: PathBuf,

    /// Print only these rows
    #[arg(long, value_name = "KIND")]
    by: Option<By>,

    /// What to judge by: cpu, wall, p50:NAME or p99:NAME, of a request or a probed function [default: cpu]
    #[arg(long, value_parser = parse_metric)]
    metric: Option<RowKey>,

    /// Exit 3 if the metric rose by more than this, and 1 if the traces cannot tell
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,

    /// How much unchanged runs differ, which two traces cannot show [default: 10, or --fail-above if less]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    noise: Option<f64>,

    #[command(flatten)]
    filters: FilterArgs,

    #[command(flatten)]
    rows: RowsArgs,
}

impl Args {
    fn question(&self) -> Question {
        Question {
            by: self.by.map(|by| match by {
                By::Function => Kind::Function,
                By::Path => Kind::Path,
                By::Reason => Kind::Reason,
                By::Container => Kind::Container,
                By::Call => Kind::Call,
                By::Request => Kind::Request,
            }),
            metric: self.metric.clone(),
            fail_above: self.fail_above,
            noise: self.noise,
            explain_wall_time: self.rows.format == Format::Table,
        }
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (selections, diff) = compare(args)?;
    let selections = selections.each_ref();
    let notes = output::print(|out| write(args, &diff, selections, out))?;
    notes.iter().flatten().for_each(|note| output::note(note));
    caveats::caveats(&diff, selections).iter().for_each(|caveat| output::warn(caveat));
    // The gate comes last, since the rows and warnings help with a metric that cannot be judged.
    if let Some(failure) = check(args, &diff, selections)? {
        output::note(&failure);
        return Ok(ExitCode::from(EXIT_ABOVE));
    }
    Ok(ExitCode::SUCCESS)
}

fn compare(args: &Args) -> Result<(Both<Selection>, Diff)> {
    let open = |path: &PathBuf| {
        args.filters.apply(Trace::open(Some(path))?).with_context(|| path.display().to_string())
    };
    let selections = [open(&args.before)?, open(&args.after)?];
    let diff = diff(selections.each_ref(), &args.question()).map_err(|error| {
        match error.downcast_ref() {
            Some(&NoTasks { side }) => {
                anyhow!(caveats::no_records(&selections[side], Class::Lifecycle))
            }
            None => error,
        }
    })?;
    Ok((selections, diff))
}

/// Returns why the gate fails, if it does. It is an error if the traces cannot tell, or if a metric
/// that was asked for has no row.
fn check(args: &Args, diff: &Diff, selections: Both<&Selection>) -> Result<Option<String>> {
    match (args.fail_above.zip(diff.gate.as_ref()), &diff.metric_row) {
        (Some((limit, result)), _) => gate::failure(diff, result, limit, selections),
        (None, Err(missing)) if args.metric.is_some() => {
            Err(gate::missing_metric(&diff.metric, missing, selections))
        }
        (None, _) => Ok(None),
    }
}

/// Prints the answer, and returns the notes that are left for standard error.
fn write(
    args: &Args,
    diff: &Diff,
    selections: Both<&Selection>,
    out: &mut dyn Write,
) -> Result<Vec<String>> {
    let kind = args.question().by;
    if kind.is_none() && args.rows.format == Format::Table {
        tables::overview(diff, selections, args.rows.limit(), out)?;
        return Ok(Vec::new());
    }
    let table = tables::table(&diff.rows, kind.unwrap_or(Kind::Total));
    let mut notes = Vec::from_iter(args.rows.print_rows(&diff.flat_rows, table, out)?);
    notes.extend(diff.why_empty.map(|why| caveats::no_rows(why, selections)));
    Ok(notes)
}
