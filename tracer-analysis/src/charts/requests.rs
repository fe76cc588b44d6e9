//! Counts the requests that servers received in each step, and finds their latency.

use anyhow::Result;
use serde::Serialize;

use super::spikes::{self, Spike};
use super::steps::Steps;
use super::{STEPS, gaps};
use crate::Selection;
use crate::report::Requests;
use crate::totals::Distributions;
use crate::totals::requests::{RequestGroup, chosen};
use tracer_format::schema::{Class, Name, Nanos, RequestEnded, Side};

/// A request shorter than this is no spike, however fast the others are.
const MIN_SPIKE: Nanos = 1_000_000;

/// A request counts in the step in which it began.
#[derive(Serialize)]
pub struct RequestCharts {
    pub steps: Steps,
    /// For each step, whether records of sockets were lost in it.
    pub gaps: Vec<bool>,
    /// The first rows of `--by request`, and then the sum of the others.
    pub series: Vec<RequestSeries>,
    pub slowest: Vec<Option<SlowestRequest>>,
    pub spikes: Vec<Spike>,
}

#[derive(Serialize)]
pub struct RequestSeries {
    /// `None` names the sum of the rows that have no series of their own.
    pub name: Option<String>,
    pub steps: Vec<RequestStep>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct RequestStep {
    pub count: u64,
    pub failed: u64,
    /// Both are of the answered requests.
    pub p50: Option<Nanos>,
    pub p99: Option<Nanos>,
}

#[derive(Clone, Serialize)]
pub struct SlowestRequest {
    pub request_id: i64,
    pub name: Name,
    pub ts: Nanos,
    pub dur: Nanos,
    /// Whether the request had no answer, so that it took at least `dur`.
    pub is_lower_bound: bool,
}

impl RequestCharts {
    /// Charts the rows that are of the same kind as the first of `--by request`, which are normally
    /// the servers' named requests. Returns `None` if there are none.
    pub fn read(
        selection: &Selection,
        requests: &Requests,
        max_series: usize,
    ) -> Result<Option<Self>> {
        let groups = &requests.groups;
        let kind = |it: &RequestGroup| (it.waiting.is_some(), it.side, it.is_unknown());
        let Some(first) = groups.all.first() else { return Ok(None) };
        let charted = groups.all.partition_point(|group| kind(group) == kind(first));
        let mut series =
            Vec::from_iter(groups.all[..charted.min(max_series)].iter().map(|group| {
                let service = selection.tasks.all()[group.service].label_without_ids();
                let place = if group.side == Side::Server { "at" } else { "from" };
                let name = group.name.as_deref().unwrap_or("[unnamed]");
                let name = Some(format!("{name} {place} {service}"));
                RequestSeries { name, steps: vec![RequestStep::default(); STEPS] }
            }));
        if charted > max_series {
            series[max_series - 1].name = None;
        }

        let steps = Steps::new(&(selection.window.start()..selection.window.end()), STEPS);
        let mut slowest = vec![None::<SlowestRequest>; STEPS];
        let mut durations = Distributions::new();
        for request in chosen(selection) {
            let request = request?;
            let row = groups.position(&request)?.filter(|&row| row < charted);
            let step = steps.overlapping(&(request.ts..request.ts.saturating_add(1))).next();
            let Some((row, step)) = row.map(|row| row.min(max_series - 1)).zip(step) else {
                continue;
            };
            let sums = &mut series[row].steps[step];
            sums.count += 1;
            sums.failed += u64::from(request.has_failed());
            request.dur.into_iter().for_each(|dur| durations.add((row, step), dur));
            if let Some(dur) = request.min_known_dur()
                && slowest[step].as_ref().is_none_or(|so_far| dur > so_far.dur)
            {
                slowest[step] = Some(SlowestRequest {
                    request_id: request.request_id.0,
                    ts: request.ts,
                    dur,
                    is_lower_bound: request.ended != RequestEnded::Response,
                    name: request.name.unwrap_or_default(),
                });
            }
        }
        for ((row, step), percentiles) in durations.finish() {
            let sums = &mut series[row].steps[step];
            (sums.p50, sums.p99) = (percentiles.p50, percentiles.p99);
        }
        let heights =
            Vec::from_iter(slowest.iter().map(|it| it.as_ref().map_or(0.0, |it| it.dur as f64)));
        let spikes = spikes::find(&heights, MIN_SPIKE as f64).into_iter().filter_map(|step| {
            let request = slowest[step].as_ref()?;
            Some(Spike { step, ts: request.ts, cause: Some(request.name.to_string()) })
        });
        let spikes = spikes.collect();
        let gaps = gaps(selection, &steps, &[Class::Requests])?;
        Ok(Some(Self { steps, gaps, series, slowest, spikes }))
    }
}
