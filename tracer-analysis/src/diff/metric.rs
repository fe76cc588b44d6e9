//! Finds the row by which two traces are judged, or why there is none.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::caveats::{NoRows, why_no_rows};
use super::row::{Both, Kind, Measure, RowKey};
use super::side::Side;
use crate::Selection;
use tracer_format::schema::Name;
use tracer_format::text::Function;

/// Why the metric has no row. `side` is 0 for the trace before, and 1 for that after.
#[derive(Clone, Debug)]
pub enum MissingMetric {
    /// The trace does not hold a launched command from its start to its exit.
    NoCommand {
        side: usize,
    },
    /// The trace has no timed call of the function. `nearest` is the most similar name that has one.
    NoCalls {
        side: usize,
        nearest: Option<Name>,
    },
    NoRows(NoRows),
}

/// Gives the metric's function the full name that the traces have for it.
pub fn resolve(metric: RowKey, sides: Both<&Side>) -> Result<RowKey> {
    let Some(typed) = &metric.name else { return Ok(metric) };
    let calls = sides.iter().flat_map(|side| &side.calls);
    let all = BTreeSet::from_iter(calls.flat_map(|calls| calls.functions.keys()));
    match Function::new(typed).among(all.iter().copied())[..] {
        [only] => Ok(RowKey { name: Some(only.clone()), ..metric }),
        [one, other, ..] if !all.contains(typed) => {
            bail!("'{typed}' fits both '{one}' and '{other}'; give --metric one of them")
        }
        _ => Ok(metric),
    }
}

pub fn why_missing(
    metric: &RowKey,
    selections: Both<&Selection>,
    sides: Both<&Side>,
) -> MissingMetric {
    for (side, Side { command, calls, .. }) in sides.into_iter().enumerate() {
        if metric.measure == Measure::Wall && command.is_none() {
            return MissingMetric::NoCommand { side };
        }
        if let Some((function, calls)) = metric.name.as_ref().zip(calls.as_ref()) {
            let timed = calls.functions.iter().filter(|(_, times)| times.durations.count() > 0);
            let similar = timed.map(|(name, _)| (strsim::jaro_winkler(function, name), name));
            let nearest = similar.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name);
            if nearest != Some(function) {
                return MissingMetric::NoCalls { side, nearest: nearest.cloned() };
            }
        }
    }
    let kind = if metric.kind == Kind::Call { Kind::Call } else { Kind::Reason };
    MissingMetric::NoRows(why_no_rows(kind, selections, sides))
}
