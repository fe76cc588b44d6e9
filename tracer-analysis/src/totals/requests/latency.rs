//! The counts and percentiles of some requests.

use rustc_hash::FxHashMap;

use crate::add;
use crate::totals::distribution::{Distributions, Percentiles};
use crate::totals::lower_bounds::raised_percentile;
use tracer_format::schema::{Nanos, Request, RequestEnded, RequestId};

/// Latencies are of whole requests, even where the window cuts them.
#[derive(Clone, Default)]
pub struct Latency {
    pub count: u64,
    /// The requests with an error for a status, and those that were `closed`.
    pub failed: u64,
    pub closed: u64,
    /// The requests that were `closed` or `cut`.
    pub unanswered: u64,
    /// The time of all the requests, with the unanswered ones for as long as they were seen.
    pub total: Nanos,
    /// These two are of the answered requests.
    pub percentiles: Percentiles,
    pub slowest: Option<(Nanos, RequestId)>,
    pub longest_unanswered: Option<(Nanos, RequestId)>,
    /// Lower bounds for the percentiles. Each is set only if the unanswered requests raise it.
    pub raised: Percentiles,
    /// The percentiles of the time in the socket's queue.
    pub queue: Percentiles,
}

impl Latency {
    pub fn max(&self) -> Option<Nanos> {
        self.slowest.map(|(dur, _)| dur)
    }

    /// Returns the slowest request, answered or not.
    pub fn slowest_of_all(&self) -> Option<(Nanos, RequestId)> {
        self.slowest.max(self.longest_unanswered)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Measure {
    Answered,
    Unanswered,
    Queued,
}

/// Fills in a [`Latency`] for each of several rows, which are numbered from 0.
pub struct Latencies {
    rows: Vec<Latency>,
    durations: Distributions<(usize, Measure)>,
}

impl Latencies {
    pub fn new() -> Self {
        Self { rows: Vec::new(), durations: Distributions::new() }
    }

    /// Adds a request to the counts of a row, and not to its times.
    pub fn count(&mut self, row: usize, request: &Request) {
        self.rows.resize_with(self.rows.len().max(row + 1), Latency::default);
        let row = &mut self.rows[row];
        row.count += 1;
        row.failed += u64::from(request.has_failed());
        row.closed += u64::from(request.ended == RequestEnded::Closed);
        row.unanswered += u64::from(request.dur.is_none());
    }

    pub fn add(&mut self, row: usize, request: &Request) {
        self.count(row, request);
        if let Some(dur) = request.queue_dur {
            self.durations.add((row, Measure::Queued), dur);
        }
        let Some(dur) = request.min_known_dur().map(|dur| dur.max(0)) else { return };
        let latency = &mut self.rows[row];
        let (measure, slowest) = match request.dur {
            Some(_) => (Measure::Answered, &mut latency.slowest),
            None => (Measure::Unanswered, &mut latency.longest_unanswered),
        };
        *slowest = (*slowest).max(Some((dur, request.request_id)));
        add(&mut latency.total, dur);
        self.durations.add((row, measure), dur);
    }

    pub fn finish(mut self) -> Vec<Latency> {
        let mut durations = FxHashMap::from_iter(self.durations.into_each());
        for (index, row) in self.rows.iter_mut().enumerate() {
            let [mut answered, mut unanswered, mut queued] =
                [Measure::Answered, Measure::Unanswered, Measure::Queued]
                    .map(|measure| durations.remove(&(index, measure)).unwrap_or_default());
            let longest = row.slowest_of_all().map_or(0, |(dur, _)| dur);
            row.percentiles = answered.percentiles(row.max().unwrap_or(0));
            row.queue = queued.percentiles(Nanos::MAX);
            [row.raised.p50, row.raised.p99] = [50, 99].map(|percent| {
                raised_percentile(&mut answered, &mut unanswered, percent).min(Some(longest))
            });
        }
        self.rows
    }
}
