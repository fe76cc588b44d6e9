//! `--metric` and `--fail-above`.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::tables::{label, percent, signed};
use super::{Comparison, Input, caveats};
use crate::analysis::diff::{Doubt, Kind, Measure, Row, Subject, Verdict};
use crate::cli::units;
use crate::text::Function;

pub const CPU: Subject = Subject { kind: Kind::Total, name: None, measure: Measure::Cpu };

pub enum Gate {
    Passed,
    WithinNoise(String),
    Exceeded(String),
}

pub fn parse_metric(text: &str) -> Result<Subject, String> {
    let call = |measure, name: &str| Subject { kind: Kind::Call, name: Some(name.into()), measure };
    match text.split_once(':') {
        None if text == "cpu" => Ok(CPU),
        None if text == "wall" => Ok(Subject { measure: Measure::Wall, ..CPU }),
        Some(("p50", name)) if !name.is_empty() => Ok(call(Measure::P50, name)),
        Some(("p99", name)) if !name.is_empty() => Ok(call(Measure::P99, name)),
        _ => Err("expected cpu, wall, p50:FUNCTION or p99:FUNCTION".into()),
    }
}

pub fn parse_percent(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    (number.filter(|number: &f64| number.is_finite() && *number >= 0.0))
        .ok_or_else(|| "expected a percentage such as 5, 2.5 or 10%".into())
}

/// Gives its function the name that the traces have for it.
pub fn resolve(metric: Subject, inputs: [&Input; 2]) -> Result<Subject> {
    let Some(typed) = &metric.name else { return Ok(metric) };
    let calls = inputs.iter().flat_map(|input| &input.side.calls);
    let all = BTreeSet::from_iter(calls.flat_map(|calls| calls.functions.keys()));
    match Function::new(typed).among(all.iter().copied())[..] {
        [only] => Ok(Subject { name: Some(only.clone()), ..metric }),
        [one, other, ..] if !all.contains(typed) => {
            bail!("'{typed}' fits both '{one}' and '{other}'; give --metric one of them")
        }
        _ => Ok(metric),
    }
}

/// The metric's row, or why there is none.
pub fn find(comparison: &Comparison) -> Result<&Row> {
    let Comparison { inputs, metric, rows, .. } = comparison;
    if let Some(row) = rows.iter().find(|row| row.subject == *metric) {
        return Ok(row);
    }
    for input in inputs {
        let name = input.name();
        if metric.measure == Measure::Wall && input.side.command.is_none() {
            bail!(
                "--metric wall is the time from a command's start to its exit, and {name} does not hold both; record with -- COMMAND, and compare whole traces"
            );
        }
        if let Some((function, calls)) = metric.name.as_ref().zip(input.side.calls.as_ref()) {
            let timed = calls.functions.iter().filter(|(_, times)| times.scatter.count > 0);
            let likeness = |(other, _)| (strsim::jaro_winkler(function, other), other);
            let timed = timed.map(|(other, times)| (&**other, times)).map(likeness);
            match timed.max_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((_, nearest)) if *nearest == **function => {}
                Some((_, nearest)) => {
                    bail!("{name} has no timed call of '{function}'; the nearest is '{nearest}'")
                }
                None => bail!("{name} has no timed call of '{function}', or of any function"),
            }
        }
    }
    let kind = if metric.kind == Kind::Call { Kind::Call } else { Kind::Reason };
    bail!("{} cannot be compared: {}", label(metric), caveats::why_none(comparison, kind))
}

/// An error if the traces cannot tell, so that a broken measurement passes no gate.
pub fn gate(row: &Row, limit: f64) -> Result<Gate> {
    let allowed = row.before as f64 * limit / 100.0;
    let (what, [least, most]) = (label(&row.subject), row.bounds);
    let rose = format!("{what} rose by {}", percent(row).unwrap_or_else(|| signed(row.change())));
    let rose = rose.replace("by +", "by ");
    Ok(match (row.verdict, row.margin) {
        (Verdict::More, _) if least > allowed => {
            Gate::Exceeded(format!("{rose}, which is above --fail-above {limit}"))
        }
        (_, Some(_)) if most <= allowed => Gate::Passed,
        (Verdict::Noise, Some(margin)) if row.change() as f64 > allowed => {
            let margin = units::duration(margin);
            Gate::WithinNoise(format!(
                "{rose}, but that is within the noise of ±{margin}, so it passes; a longer run would tell more"
            ))
        }
        (Verdict::Noise, _) => Gate::Passed,
        (verdict, _) => {
            let why = match verdict {
                Verdict::Unknown(Doubt::TooFew) => "there are too few calls; make more",
                Verdict::Unknown(Doubt::Settings) => {
                    "the calls were probed differently, or with --min-duration"
                }
                Verdict::Unknown(Doubt::Unfinished) => {
                    "too many calls were not seen to end; see `tracer report --by call`"
                }
                Verdict::Unknown(Doubt::Length) => "the recordings differ in length",
                Verdict::Unknown(Doubt::Gaps) => "too much was lost; record again",
                _ => "too much is missing from the traces",
            };
            bail!("cannot tell whether {what} rose by more than {limit}%: {why}")
        }
    })
}
