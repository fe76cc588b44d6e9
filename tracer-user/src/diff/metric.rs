//! `--metric` and `--fail-above`.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::tables::{label, percent, signed};
use super::{Comparison, Input, caveats};
use crate::units;
use tracer_analysis::diff::{self, Doubt, Ending, Gate, Kind, Measure, Row, Subject};
use tracer_format::text::Function;

pub const CPU: Subject = Subject { kind: Kind::Total, name: None, measure: Measure::Cpu };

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
            let timed = calls.functions.iter().filter(|(_, times)| times.durations.count() > 0);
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

/// Why the gate fails, if it does. An error if the traces cannot tell, which is no pass.
pub fn gate(comparison: &Comparison, limit: f64) -> Result<Option<String>> {
    let endings = comparison.inputs.each_ref().map(|input| input.side.ending);
    let unlike = endings[0].zip(endings[1]).filter(|(before, after)| before != after);
    let cannot_tell = |why: &str| {
        anyhow::anyhow!(
            "cannot tell whether {} rose by more than {limit}%: {why}",
            label(&comparison.metric)
        )
    };
    let ended_unlike = |(before, after): (Ending, Ending)| {
        cannot_tell(&format!("the command did not end alike ({before}, then {after})"))
    };
    let row = match (find(comparison), unlike) {
        (Err(_), Some(endings)) => return Err(ended_unlike(endings)),
        (row, _) => row?,
    };
    let rise = |row: &Row| percent(row).unwrap_or_else(|| signed(row.change())).replace('+', "");
    let rose = format!("{} rose by {}", label(&row.subject), rise(row));
    let what = if row.subject.kind == Kind::Call { "calls" } else { "samples" };
    let why = match (diff::gate(&comparison.rows, row, limit / 100.0), unlike) {
        // A command that has done only some of its work can be sure to be slower, but not faster.
        (Gate::Exceeded, None | Some((Ending::Exit(0), _))) => {
            return Ok(Some(format!("{rose}, which is above --fail-above {limit}")));
        }
        (Gate::ExceededWith(median), None | Some((Ending::Exit(0), _))) => {
            let median = rise(median);
            return Ok(Some(format!(
                "{rose} and its median by {median}, which is above --fail-above {limit}"
            )));
        }
        (_, Some(endings)) => return Err(ended_unlike(endings)),
        (Gate::Passed, _) => return Ok(None),
        (Gate::WithinNoise, _) => format!(
            "it rose by {}, but that is within the noise of ±{}; run for longer, or keep --noise below --fail-above",
            rise(row),
            units::duration(row.margin.unwrap_or(0))
        ),
        (Gate::TooFew(needed), _) => format!(
            "there are too few {what} ({}); it needs about {} in each trace",
            row.counts.unwrap_or_default().map(units::count).join(", then "),
            units::count(needed)
        ),
        (Gate::CannotTell(doubt), _) => String::from(match doubt {
            Doubt::Settings => "the calls were probed differently, or with --min-duration",
            Doubt::Unfinished => {
                "a call hangs, or too many were not seen to end; see `tracer report --by call`"
            }
            Doubt::Length => "the recordings differ in length",
            Doubt::Gaps => "too much was lost; record again",
            Doubt::Stacks | Doubt::TooFew => "too much is missing from the traces",
        }),
    };
    Err(cannot_tell(&why))
}
