//! Finds the slowest probed call of each step.

use anyhow::Result;
use serde::Serialize;

use super::spikes::{self, Spike};
use super::steps::Steps;
use crate::Selection;
use tracer_format::schema::{Call, Nanos};

/// A call shorter than this is no spike, however fast the others are.
const MIN_SPIKE: Nanos = 1_000_000;

#[derive(Serialize)]
pub struct CallChart {
    /// For each step, the slowest call that began in it.
    pub slowest: Vec<Option<SlowestCall>>,
    pub spikes: Vec<Spike>,
}

#[derive(Clone, Serialize)]
pub struct SlowestCall {
    pub call_id: i64,
    pub function: String,
    pub ts: Nanos,
    pub dur: Nanos,
    /// Whether the call's end was not seen, so that it took at least `dur`.
    pub is_lower_bound: bool,
}

impl CallChart {
    /// Returns `None` if no step has a call with a known duration or lower bound.
    pub(super) fn read(selection: &Selection, steps: &Steps) -> Result<Option<Self>> {
        let mut slowest = vec![None::<SlowestCall>; steps.count()];
        for call in selection.rows::<Call>() {
            let call = call?;
            if let Some(step) = steps.overlapping(&(call.ts..call.ts.saturating_add(1))).next()
                && let Some(dur) = call.min_known_dur()
                && slowest[step].as_ref().is_none_or(|so_far| dur > so_far.dur)
                && selection.tasks.chosen(call.task_id)?.is_some()
            {
                slowest[step] = Some(SlowestCall {
                    call_id: call.call_id.0,
                    function: call.function.to_string(),
                    ts: call.ts,
                    dur,
                    is_lower_bound: call.dur.is_none(),
                });
            }
        }
        let height = |call: &Option<SlowestCall>| call.as_ref().map_or(0.0, |it| it.dur as f64);
        let heights = Vec::from_iter(slowest.iter().map(height));
        let spikes = spikes::find(&heights, MIN_SPIKE as f64).into_iter().filter_map(|step| {
            let call = slowest[step].as_ref()?;
            Some(Spike { step, ts: call.ts, cause: Some(call.function.clone()) })
        });
        let spikes = spikes.collect();
        Ok(slowest.iter().any(Option::is_some).then_some(Self { slowest, spikes }))
    }
}
