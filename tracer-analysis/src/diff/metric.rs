//! Finds the row by which two traces are judged, or why there is none.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::caveats::{NoRows, why_no_rows};
use super::requests::MainRows;
use super::row::{Both, Kind, Measure, RowKey};
use super::side::Side;
use crate::Selection;
use tracer_format::schema::Name;
use tracer_format::text::{Function, WantedName};

/// Why the metric has no row. `side` is 0 for the trace before, and 1 for that after.
#[derive(Clone, Debug)]
pub enum MissingMetric {
    /// The trace does not hold a launched command from its start to its exit.
    NoCommand {
        side: usize,
    },
    /// The trace has no timed call or request of that name. `nearest` is the most similar name that
    /// has one.
    NoCalls {
        side: usize,
        nearest: Option<Name>,
    },
    NoRows(NoRows),
}

/// Finds the function or the request that the metric names, and gives it the name of its row. An
/// exact name comes before a glob, and then a function before a request, unless `by` asks for those.
pub fn resolve(
    metric: RowKey,
    by: Option<Kind>,
    sides: Both<&Side>,
    requests: &MainRows,
) -> Result<RowKey> {
    let Some(typed) = &metric.name else { return Ok(metric) };
    let rows = |kind| {
        let all = sides.into_iter().filter_map(|side| side.timed(kind));
        BTreeSet::from_iter(all.flat_map(|calls| calls.functions.keys()))
    };
    let (functions, request_rows) = (rows(Kind::Call), rows(Kind::Request));
    let (of_requests, is_request) = match request_rows.get(typed) {
        Some(&row) if !requests.contains_key(typed) => (vec![row], true),
        _ => {
            let names = WantedName::new(typed).among(requests.keys()).into_iter();
            (names.map(|name| &requests[name]).collect(), requests.contains_key(typed))
        }
    };
    let of_calls = match functions.get(typed) {
        Some(&function) => vec![function],
        None => Function::new(typed).among(functions.iter().copied()),
    };
    let prefers_requests = by == Some(Kind::Request)
        || (is_request && !functions.contains(typed))
        || (of_calls.is_empty() && !of_requests.is_empty())
        || (functions.is_empty() && sides.iter().any(|side| side.has_requests));
    let (kind, found) =
        if prefers_requests { (Kind::Request, of_requests) } else { (Kind::Call, of_calls) };
    match found[..] {
        [] => Ok(RowKey { kind, ..metric }),
        [only] => Ok(RowKey { kind, name: Some(only.clone()), ..metric }),
        [one, other, ..] => {
            bail!("'{typed}' fits both '{one}' and '{other}'; give --metric one of them")
        }
    }
}

pub fn why_missing(
    metric: &RowKey,
    selections: Both<&Selection>,
    sides: Both<&Side>,
) -> MissingMetric {
    for (side, own) in sides.into_iter().enumerate() {
        if metric.measure == Measure::Wall && own.command.is_none() {
            return MissingMetric::NoCommand { side };
        }
        if let Some((function, calls)) = metric.name.as_ref().zip(own.timed(metric.kind)) {
            let timed = calls.functions.iter().filter(|(_, times)| times.durations.count() > 0);
            let similar = timed.map(|(name, _)| (strsim::jaro_winkler(function, name), name));
            let nearest = similar.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name);
            if nearest != Some(function) {
                return MissingMetric::NoCalls { side, nearest: nearest.cloned() };
            }
        }
    }
    let kind = if metric.name.is_some() { metric.kind } else { Kind::Reason };
    MissingMetric::NoRows(why_no_rows(kind, selections, sides))
}
