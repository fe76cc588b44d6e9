//! Turns the summed time of one measure into a chart of numbers of threads.

use std::ops::Range;

use anyhow::Result;
use serde::Serialize;

use super::series::{Measure, Series, TimeSeries};
use super::spikes::{self, Spike};
use crate::{Places, Selection};
use tracer_format::schema::Nanos;

/// A load of fewer threads than this is no spike, however quiet the other steps are.
const MIN_SPIKE: f64 = 0.5;
/// Throttling and blocking get a chart only if some step reaches this many threads.
const MIN_VISIBLE: f64 = 0.01;

/// A stacked chart. Each value is the mean number of threads that were in the measured state.
#[derive(Serialize)]
pub struct LoadChart {
    pub measure: Measure,
    /// For each series, a value for each step.
    pub layers: Vec<Vec<f64>>,
    /// The worst second of each step. The list is empty if steps are shorter than two seconds.
    pub peaks: Vec<Peak>,
    pub spikes: Vec<Spike>,
}

/// The load of all series together, in the worst second of a step.
#[derive(Serialize)]
pub struct Peak {
    pub time: Range<Nanos>,
    pub threads: f64,
}

impl LoadChart {
    /// Returns `None` if the chart would show nothing. The charts of CPU time and of run-queue
    /// delay are returned even then.
    pub(super) fn read(
        selection: &Selection,
        places: &Places,
        sums: &TimeSeries,
        measure: Measure,
    ) -> Result<Option<Self>> {
        let steps = || 0..sums.steps.count();
        let layer = |series: &Series| {
            let value =
                |step: usize| mean_threads(series.loads[step][measure], &sums.steps.time(step));
            Vec::from_iter(steps().map(value))
        };
        let layers = Vec::from_iter(sums.series.iter().map(layer));
        let peaks = steps().filter_map(|step| sums.peak(step, measure));
        let peaks = peaks.map(|(time, dur)| Peak { threads: mean_threads(dur, &time), time });
        let mut chart = Self { measure, layers, peaks: peaks.collect(), spikes: Vec::new() };

        let heights = Vec::from_iter(steps().map(|step| chart.height(step)));
        let is_visible = heights.iter().any(|&height| height >= MIN_VISIBLE);
        if !is_visible && !matches!(measure, Measure::Cpu | Measure::Runq) {
            return Ok(None);
        }
        for step in spikes::find(&heights, MIN_SPIKE) {
            let time = chart.peaks.get(step).map_or(sums.steps.time(step), |it| it.time.clone());
            let ts = time.start;
            let cause = main_cause(selection, places, time, measure)?;
            chart.spikes.push(Spike { step, ts, cause });
        }
        Ok(Some(chart))
    }

    /// Returns the sum of a step's layers, or its peak if that is higher.
    pub fn height(&self, step: usize) -> f64 {
        let sum: f64 = self.layers.iter().map(|layer| layer[step]).sum();
        sum.max(self.peaks.get(step).map_or(0.0, |peak| peak.threads))
    }
}

fn mean_threads(dur: Nanos, time: &Range<Nanos>) -> f64 {
    dur as f64 / time.end.saturating_sub(time.start).max(1) as f64
}

/// Returns the container or command that has more than half of the load during `time`.
///
/// The trace is read again, because the cause of a spike may be too small over the whole window to
/// have a series of its own.
fn main_cause(
    selection: &Selection,
    places: &Places,
    time: Range<Nanos>,
    measure: Measure,
) -> Result<Option<String>> {
    let series = TimeSeries::read(selection, places, time, 1, usize::MAX)?.series;
    let dur = |series: &Series| series.loads[0][measure];
    let total = series.iter().map(dur).fold(0, Nanos::saturating_add);
    Ok(series.into_iter().find(|series| dur(series) > total / 2).and_then(|series| series.name))
}
