//! Puts the result of `--fail-above` into words.

use anyhow::{Error, Result, anyhow, bail};

use super::caveats::no_rows;
use super::labels::{label, percent, signed, trace_name};
use crate::units;
use tracer_analysis::Selection;
use tracer_analysis::diff::{Both, Diff, Doubt, Gate, Kind, MissingMetric, Row, RowKey};

/// Returns why the gate fails, if it does. It is an error if the traces cannot tell.
pub fn failure(
    diff: &Diff,
    gate: &Gate,
    limit: f64,
    selections: Both<&Selection>,
) -> Result<Option<String>> {
    let metric = label(&diff.metric);
    let row =
        || diff.metric_row.as_ref().map_err(|it| missing_metric(&diff.metric, it, selections));
    let rise = |row: &Row| percent(row).unwrap_or_else(|| signed(row.change())).replace('+', "");
    let above = |rose: String| {
        Some(format!("{metric} rose by {rose}, which is above --fail-above {limit}"))
    };
    let why = match gate {
        Gate::Passed => return Ok(None),
        Gate::Exceeded => return Ok(above(rise(row()?))),
        Gate::ExceededWith(median) => {
            return Ok(above(format!("{} and its median by {}", rise(row()?), rise(median))));
        }
        Gate::NoMetric(missing) => return Err(missing_metric(&diff.metric, missing, selections)),
        Gate::EndedUnlike([before, after]) => {
            format!("the command did not end alike ({before}, then {after})")
        }
        Gate::WithinNoise => format!(
            "it rose by {}, but that is within the noise of ±{}; run for longer, or keep --noise below --fail-above",
            rise(row()?),
            units::duration(row()?.margin.unwrap_or(0))
        ),
        Gate::TooFew(needed) => format!(
            "there are too few {} ({}); it needs about {} in each trace",
            match diff.metric.kind {
                Kind::Call => "calls",
                Kind::Request => "requests",
                _ => "samples",
            },
            row()?.counts.unwrap_or_default().map(units::count).join(", then "),
            units::count(*needed)
        ),
        Gate::CannotTell(doubt) => String::from(match doubt {
            Doubt::Settings => "the calls were probed differently, or with --min-duration",
            Doubt::Unfinished if diff.metric.kind == Kind::Request => {
                "a request hangs, or too many had no answer; see `tracer report --by request`"
            }
            Doubt::Failed => {
                "many more requests failed in one trace; see `tracer report --by request`"
            }
            Doubt::Unfinished => {
                "a call hangs, or too many were not seen to end; see `tracer report --by call`"
            }
            Doubt::Length => "the recordings differ in length",
            Doubt::Gaps => "too much was lost; record again",
            Doubt::Stacks | Doubt::TooFew => "too much is missing from the traces",
        }),
    };
    bail!("cannot tell whether {metric} rose by more than {limit}%: {why}")
}

pub fn missing_metric(
    metric: &RowKey,
    missing: &MissingMetric,
    selections: Both<&Selection>,
) -> Error {
    match *missing {
        MissingMetric::NoCommand { side } => anyhow!(
            "--metric wall is the time from a command's start to its exit, and {} does not hold both; record with -- COMMAND, and compare whole traces",
            trace_name(selections[side])
        ),
        MissingMetric::NoCalls { side, ref nearest } => {
            let trace = trace_name(selections[side]);
            let function = metric.name.as_deref().unwrap_or_default();
            let (what, any) = match metric.kind {
                Kind::Request => ("request named", ", nor any other"),
                _ => ("call of", ", or of any function"),
            };
            let hint = match nearest {
                Some(nearest) => format!("; the nearest is '{nearest}'"),
                None => any.into(),
            };
            anyhow!("{trace} has no timed {what} '{function}'{hint}")
        }
        MissingMetric::NoRows(why) => {
            anyhow!("{} cannot be compared: {}", label(metric), no_rows(why, selections))
        }
    }
}
