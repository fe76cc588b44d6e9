//! The time range of a trace that a question is about.

use std::ops::Range;

use anyhow::Result;

use super::moment::{Moment, extent};
use tracer_format::schema::Nanos;
use tracer_format::store::{Trace, TraceState};

#[derive(Clone, Debug)]
pub struct Window {
    /// The range that the whole trace covers.
    pub trace: Range<Nanos>,
    /// The range that was asked for. An end that was not given is unbounded, so that rows on the
    /// edges of the trace count.
    pub bounds: Range<Nanos>,
}

impl Window {
    /// Returns `None` if `to` is no later than `from`.
    pub fn new(trace: &Trace, from: Option<Moment>, to: Option<Moment>) -> Result<Option<Self>> {
        let extent = extent(trace);
        let manifest = trace.manifest();
        let bound = |moment: Option<Moment>, open| moment.map_or(Ok(open), |it| it.in_trace(trace));
        let mut bounds = bound(from, Nanos::MIN)?..bound(to, Nanos::MAX)?;
        if from.and(to).is_some() && bounds.is_empty() {
            return Ok(None);
        }
        if matches!(manifest.state, TraceState::Recording | TraceState::Failed) {
            // After its last flush, an unfinished trace may have rows in some tables and not in
            // others.
            bounds.end = bounds.end.min(extent.end);
        }
        Ok(Some(Self { trace: extent, bounds }))
    }

    pub fn start(&self) -> Nanos {
        self.bounds.start.clamp(self.trace.start, self.trace.end)
    }

    pub fn end(&self) -> Nanos {
        self.bounds.end.clamp(self.start(), self.trace.end)
    }

    pub fn dur(&self) -> Nanos {
        self.end().saturating_sub(self.start())
    }

    pub fn trace_dur(&self) -> Nanos {
        self.trace.end.saturating_sub(self.trace.start)
    }

    pub fn is_whole_trace(&self) -> bool {
        (self.start()..self.end()) == self.trace
    }

    /// The window is half open, so that adjoining windows count each event once.
    pub fn contains(&self, ts: Nanos) -> bool {
        self.bounds.contains(&ts)
    }

    /// Returns how much of `start..end` lies inside the window.
    pub fn clip(&self, start: Nanos, end: Nanos) -> Nanos {
        end.min(self.bounds.end).saturating_sub(start.max(self.bounds.start)).max(0)
    }

    /// Returns whether any of `start..end`, which may be an instant, lies inside the window.
    pub fn overlaps(&self, start: Nanos, end: Nanos) -> bool {
        self.contains(start) || self.clip(start, end) > 0
    }
}
