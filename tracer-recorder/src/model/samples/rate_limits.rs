//! Makes gaps of the times when the kernel stops a sampled event for taking too many samples.
//!
//! `__perf_event_account_interrupt` stops the event and the next timer tick restarts it, up to a
//! thousand times a second on each CPU. Stops that follow each other closely therefore share one
//! gap.

use std::collections::BTreeMap;
use std::ops::Range;

use tracer_format::schema::{Class, Gap, GapReason, Nanos};

use crate::model::Model;
use crate::records::RateLimit;

/// A gap ends once sampling has run for this long without a stop.
const GAP_ENDS_AFTER: Nanos = 100_000_000;

#[derive(Default)]
pub struct RateLimits(BTreeMap<u32, Cpu>);

#[derive(Default)]
struct Cpu {
    /// The kernel's ids of the events that are stopped now.
    stopped: Vec<u64>,
    /// The part of the gap that has no row yet.
    gap: Option<Range<Nanos>>,
}

impl Cpu {
    fn advance(&mut self, now: Nanos) {
        if !self.stopped.is_empty() {
            self.gap.get_or_insert(now..now).end = now;
        }
    }
}

impl Model {
    pub(in crate::model) fn rate_limit(&mut self, cpu: u32, limit: &RateLimit) {
        self.sampler.reset_expected_sample(Some(cpu));
        let state = self.rate_limits.0.entry(cpu).or_default();
        let now = self.now;
        state.advance(now);
        let over = state.gap.take_if(|gap| now - gap.end >= GAP_ENDS_AFTER);
        state.stopped.retain(|&event| event != limit.event);
        state.stopped.extend((limit.stopped != 0).then_some(limit.event));
        state.advance(now);
        self.add_limited(cpu, over);
    }

    /// Assumes that a CPU's events run again, since the record of a restart may be among lost
    /// samples.
    pub(in crate::model) fn forget_rate_limits(&mut self, cpu: u32) {
        self.sampler.reset_expected_sample(Some(cpu));
        if let Some(state) = self.rate_limits.0.get_mut(&cpu) {
            state.advance(self.now);
            state.stopped.clear();
        }
    }

    /// Adds rows for all gaps up to now, including those of events that are still stopped.
    pub(in crate::model) fn flush_rate_limits(&mut self) {
        let mut limits = std::mem::take(&mut self.rate_limits);
        for (&cpu, state) in &mut limits.0 {
            state.advance(self.now);
            self.add_limited(cpu, state.gap.take());
            state.advance(self.now);
        }
        self.rate_limits = limits;
    }

    fn add_limited(&mut self, cpu: u32, time: Option<Range<Nanos>>) {
        let time = time.map(|time| time.start.max(self.start)..time.end);
        if let Some(Range { start: ts, end }) = time.filter(|time| !time.is_empty()) {
            let class = Class::Samples;
            let reason = GapReason::RateLimited;
            let gap = Gap { ts, dur: end - ts, cpu: Some(cpu as i32), class, reason, lost: None };
            self.losses.add(gap, &mut self.rows);
        }
    }
}
