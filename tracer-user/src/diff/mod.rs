//! `tracer diff`

mod caveats;
mod headline;
mod metric;
mod tables;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use self::metric::{parse_metric, parse_percent};
use super::output;
use super::rows::RowsArgs;
use super::select::{FilterArgs, why_empty};
use super::table::Format;
use tracer_analysis::Selection;
use tracer_analysis::diff::{CriticalPath, Kind, Row, Side, Subject, Tolerance, diff};
use tracer_format::schema::Class;
use tracer_format::store::Trace;

const DEFAULT_NOISE: f64 = 10.0;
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

    /// What to judge by: cpu, wall, p50:FUNCTION or p99:FUNCTION [default: cpu]
    #[arg(long, value_parser = parse_metric)]
    metric: Option<Subject>,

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

/// One of the two traces.
struct Input {
    selection: Selection,
    side: Side,
}

impl Input {
    fn name(&self) -> String {
        self.selection.trace.path().display().to_string()
    }
}

struct Comparison {
    inputs: [Input; 2],
    metric: Subject,
    /// In percent.
    noise: f64,
    rows: Vec<Row>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let comparison = compare(args)?;
    let notes = output::print(|out| write(args, &comparison, out))?;
    notes.iter().flatten().for_each(|note| output::note(note));
    caveats::caveats(&comparison).iter().for_each(|caveat| output::warn(caveat));
    // Only now: the other rows, and the warnings, help with a metric that cannot be judged.
    if let Some(failure) = gate(args, &comparison)? {
        output::note(&failure);
        return Ok(ExitCode::from(EXIT_ABOVE));
    }
    Ok(ExitCode::SUCCESS)
}

fn compare(args: &Args) -> Result<Comparison> {
    let read = |path: &PathBuf| {
        let trace = Trace::open(Some(path))?;
        let selection = args.filters.apply(trace).with_context(|| path.display().to_string())?;
        // Against nothing, all would seem new or gone.
        ensure!(
            selection.window.dur() > 0 && selection.tasks.all().iter().any(|task| task.chosen),
            "{}: {}",
            path.display(),
            why_empty(&selection, Class::Lifecycle)
        );
        Ok(Input { side: Side::read(&selection)?, selection })
    };
    let (mut before, mut after) = (read(&args.before)?, read(&args.after)?);
    let noise = args.noise.unwrap_or(DEFAULT_NOISE.min(args.fail_above.unwrap_or(f64::MAX)));
    let metric = metric::resolve(args.metric.clone().unwrap_or(metric::CPU), [&before, &after])?;
    let tolerance =
        Tolerance { variation: noise / 100.0, rise: args.fail_above.unwrap_or(0.0) / 100.0 };
    if wants_paths(args, [&before.side, &after.side], tolerance) {
        for input in [&mut before, &mut after] {
            input.side.path = CriticalPath::read(&input.selection).with_context(|| input.name())?;
        }
    }
    let rows = diff(&mut before.side, &mut after.side, tolerance, &metric);
    Ok(Comparison { inputs: [before, after], metric, noise, rows })
}

/// Finding a path takes as long as all the rest, so it is done only to account for a change.
fn wants_paths(args: &Args, sides: [&Side; 2], tolerance: Tolerance) -> bool {
    let Some((before, after)) = sides[0].command.zip(sides[1].command) else { return false };
    let has_changed =
        before.dur.abs_diff(after.dur) as f64 > tolerance.variation * before.dur as f64;
    match args.by {
        Some(by) => matches!(by, By::Path),
        None => has_changed && args.rows.format == Format::Table,
    }
}

/// Why it fails, if it does.
fn gate(args: &Args, comparison: &Comparison) -> Result<Option<String>> {
    match args.fail_above {
        Some(percent) => metric::gate(comparison, percent),
        None if args.metric.is_some() => metric::find(comparison).map(|_| None),
        None => Ok(None),
    }
}

/// Returns what is left to say on standard error.
fn write(args: &Args, comparison: &Comparison, out: &mut dyn Write) -> Result<Vec<String>> {
    let kind = args.by.map(|by| match by {
        By::Function => Kind::Function,
        By::Path => Kind::Path,
        By::Reason => Kind::Reason,
        By::Container => Kind::Container,
        By::Call => Kind::Call,
    });
    if kind.is_none() && args.rows.format == Format::Table {
        tables::overview(comparison, args.rows.limit(), out)?;
        return Ok(Vec::new());
    }
    let is_wanted = |row: &&Row| kind.is_none_or(|kind| row.subject.kind == kind);
    let rows: Vec<_> = comparison.rows.iter().filter(is_wanted).collect();
    let table = tables::table(&rows, kind.unwrap_or(Kind::Total));
    let mut notes = Vec::from_iter(args.rows.print(table, out)?);
    notes.extend(
        rows.is_empty().then(|| caveats::why_none(comparison, kind.unwrap_or(Kind::Reason))),
    );
    Ok(notes)
}
