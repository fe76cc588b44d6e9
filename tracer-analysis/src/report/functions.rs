//! `--by function`: the self and total cost of sampled functions.

use anyhow::Result;
use serde::Serialize;

use super::view::View;
use crate::totals::{UnnamedFrames, functions};
use crate::{FunctionCost, Selection};
use tracer_format::schema::{Name, Nanos};

/// The durations are `None` for an event that does not measure time.
#[derive(Default, Serialize)]
pub struct FunctionRow {
    pub event: Name,
    pub function: Name,
    pub module: Option<Name>,
    pub self_dur: Option<Nanos>,
    pub total_dur: Option<Nanos>,
    pub self_samples: u64,
    pub total_samples: u64,
    pub self_count: i64,
    pub total_count: i64,
    /// These two are the sums over all chosen samples of the event.
    #[serde(skip)]
    pub event_dur: Option<Nanos>,
    #[serde(skip)]
    pub event_count: i64,
}

impl FunctionRow {
    pub(super) fn new(cost: &FunctionCost) -> Self {
        Self {
            event: cost.event.clone(),
            function: cost.function.clone(),
            module: cost.module.clone(),
            self_dur: cost.own.dur,
            total_dur: cost.total.dur,
            self_samples: cost.own.samples,
            total_samples: cost.total.samples,
            self_count: cost.own.count,
            total_count: cost.total.count,
            event_dur: cost.all.dur,
            event_count: cost.all.count,
        }
    }
}

/// Whether all rows are of a single event that measures time, so that a table need not name it.
pub struct OneClock(pub bool);

/// Returns the functions of one event after another, with the largest self cost first. The limit
/// applies to each event.
pub fn by_function(
    selection: &Selection,
    limit: Option<usize>,
) -> Result<View<'_, FunctionRow, OneClock>> {
    let costs = functions(selection, UnnamedFrames::ByAddress)?;
    let one_clock = costs.iter().all(|it| it.all.dur.is_some() && it.event == costs[0].event);
    let events = costs.chunk_by(|a, b| a.event == b.event);
    let ranks = events.flat_map(|event| 0..event.len()).collect();
    Ok(View::ranked(costs, ranks, limit, FunctionRow::new).with_columns(OneClock(one_clock)))
}
