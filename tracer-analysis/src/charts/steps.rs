//! Divides a time range into equal steps.

use std::ops::Range;

use serde::Serialize;

use tracer_format::schema::Nanos;

/// Consecutive intervals of equal length, to within a nanosecond. There is at least one.
#[derive(Serialize)]
pub struct Steps {
    /// The start of each step, followed by the end of the last one.
    edges: Vec<Nanos>,
}

impl Steps {
    pub(super) fn new(time: &Range<Nanos>, count: usize) -> Self {
        let dur = i128::from(time.end) - i128::from(time.start);
        let edge = |step| (i128::from(time.start) + dur * step as i128 / count as i128) as Nanos;
        Self { edges: (0..=count).map(edge).collect() }
    }

    pub fn count(&self) -> usize {
        self.edges.len() - 1
    }

    pub fn time(&self, step: usize) -> Range<Nanos> {
        self.edges[step]..self.edges[step + 1]
    }

    /// Returns the time range that all the steps cover together.
    pub fn whole(&self) -> Range<Nanos> {
        self.edges[0]..self.edges[self.count()]
    }

    /// Returns the indexes of the steps that overlap `time`.
    pub(super) fn overlapping(&self, time: &Range<Nanos>) -> Range<usize> {
        let first = self.edges[1..].partition_point(|&edge| edge <= time.start);
        // Most rows lie within one step, which saves the second search.
        match self.edges.get(first + 1) {
            Some(&edge) if time.end <= edge && self.edges[first] < time.end => first..first + 1,
            _ => first..self.edges[..self.count()].partition_point(|&edge| edge < time.end),
        }
    }
}
