//! Puts the steps of a chart into times of day, for its axis, its labels and its tooltips.

use std::ops::Range;

use anyhow::Result;
use jiff::tz::TimeZone;

use super::axis;
use super::plot::{SpikeLabel, TimeAxis};
use crate::units;
use tracer_analysis::charts::{Spike, Steps};
use tracer_analysis::{Selection, WallClock};
use tracer_format::schema::Nanos;

const MAX_TICKS: usize = 6;
const MAX_LABEL_CHARS: usize = 14;

pub struct Times<'a> {
    steps: &'a Steps,
    trace_start: Nanos,
    clock: WallClock,
    zone: TimeZone,
}

impl<'a> Times<'a> {
    pub fn new(selection: &Selection, steps: &'a Steps) -> Result<Self> {
        let clock = WallClock::read(&selection.trace)?;
        Ok(Self {
            steps,
            trace_start: selection.window.trace.start,
            clock,
            zone: TimeZone::system(),
        })
    }

    pub fn axis(&self, gaps: &[bool]) -> TimeAxis {
        TimeAxis { ticks: self.ticks(), gaps: gaps.into() }
    }

    /// Formats the time since the start of the trace.
    fn offset(&self, ts: Nanos) -> String {
        units::duration(ts.saturating_sub(self.trace_start))
    }

    /// Formats the time of day, or the offset if the trace has no clock readings.
    pub fn when(&self, ts: Nanos) -> String {
        let time = self.clock.time(ts).map(|time| axis::time_of_day(time, &self.zone));
        time.unwrap_or_else(|| self.offset(ts))
    }

    pub fn describe_step(&self, step: usize) -> String {
        let Range { start, end } = self.steps.time(step);
        let from = self.offset(start);
        let to = self.offset(end);
        format!("{}, {from} to {to} into the trace", self.when(start))
    }

    /// Returns round times of day, or else the offsets of both ends, for [`TimeAxis::ticks`].
    fn ticks(&self) -> Vec<(f64, String)> {
        let Range { start, end } = self.steps.whole();
        let time = self.clock.time(start).zip(self.clock.time(end));
        let round = time.map(|(from, to)| axis::ticks(from..to, MAX_TICKS, &self.zone));
        let placed = round.into_iter().flatten().filter_map(|(time, label)| {
            let offset = self.clock.ts(time)?.saturating_sub(start);
            Some((offset as f64 / end.saturating_sub(start).max(1) as f64, label))
        });
        let mut ticks = Vec::from_iter(placed.filter(|(share, _)| (0.0..=1.0).contains(share)));
        // Where the host's clock jumped forward, several ticks fall on almost the same place.
        ticks.dedup_by(|next, kept| next.0 - kept.0 < 0.8 / MAX_TICKS as f64);
        if ticks.is_empty() {
            ticks = vec![(0.0, self.offset(start)), (1.0, self.offset(end))];
        }
        ticks
    }

    pub fn label(&self, spike: &Spike, cause: &str) -> SpikeLabel {
        let ellipsis = (cause.chars().count() > MAX_LABEL_CHARS).then_some('…');
        let cause = cause.chars().take(MAX_LABEL_CHARS).chain(ellipsis).collect();
        SpikeLabel { step: spike.step, time: self.when(spike.ts), cause }
    }
}
