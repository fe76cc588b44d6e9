//! A set of time intervals, for overlap queries.

use crate::schema::Nanos;

/// A list of closed intervals, which are disjoint and sorted.
pub struct Intervals(Vec<(Nanos, Nanos)>);

impl Intervals {
    pub fn union(mut intervals: Vec<(Nanos, Nanos)>) -> Self {
        intervals.retain(|(start, end)| start <= end);
        intervals.sort_unstable();
        intervals.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1;
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        Self(intervals)
    }

    /// Returns whether any interval shares at least an instant with `start..=end`.
    pub fn touch(&self, start: Nanos, end: Nanos) -> bool {
        self.touching(start, end).next().is_some()
    }

    /// Returns whether a single interval contains all of `start..=end`.
    pub fn contain(&self, start: Nanos, end: Nanos) -> bool {
        self.touching(start, end).next().is_some_and(|it| it.0 <= start && end <= it.1)
    }

    /// Returns how much of `start..end` the intervals cover.
    pub fn cover(&self, start: Nanos, end: Nanos) -> Nanos {
        (self.touching(start, end))
            .map(|interval| interval.1.min(end).saturating_sub(interval.0.max(start)))
            .fold(0, Nanos::saturating_add)
    }

    /// Returns the intervals that share at least an instant with `start..=end`.
    pub fn touching(&self, start: Nanos, end: Nanos) -> impl Iterator<Item = &(Nanos, Nanos)> {
        let first = self.0.partition_point(|interval| interval.1 < start);
        self.0[first..].iter().take_while(move |interval| interval.0 <= end)
    }
}
