//! Lower bounds from the calls whose end was not recorded. Such a call took at least as long as it
//! was seen in progress.

use super::slowest::SlowCall;
use crate::totals::distribution::Distribution;
use tracer_format::schema::Nanos;

#[derive(Default)]
pub struct Unfinished<'a> {
    /// How long each call was seen in progress, for the calls where that is known.
    pub(super) seen: Vec<Nanos>,
    /// The longest call comes first.
    pub slowest: Vec<SlowCall<'a>>,
    /// The time of these calls in the window. Every level of a recursion adds to it.
    pub total: Nanos,
    /// The part of the time of all calls, finished or not, that is inside a call of the same
    /// function.
    pub(super) nested_dur: Nanos,
    /// Lower bounds for the percentiles. Each is set only if these calls raise it.
    pub p50: Option<Nanos>,
    pub p99: Option<Nanos>,
    /// The start of the first call that was cut with no evidence of whether it was still in
    /// progress.
    pub first_unresolved: Option<Nanos>,
}

impl Unfinished<'_> {
    pub fn seen_calls(&self) -> u64 {
        self.seen.len() as u64
    }

    pub(super) fn rank_among(&mut self, timed: &mut Distribution) {
        self.seen.sort_unstable();
        [self.p50, self.p99] =
            [50, 99].map(|percent| raised_percentile(timed, &self.seen, percent));
    }
}

/// Returns the percentile with the unfinished calls included, if they raise it. A call that was
/// seen for longer than the percentile is certainly above it. One that was seen for less may have
/// ended on either side, and is ignored.
fn raised_percentile(timed: &mut Distribution, seen: &[Nanos], percent: u64) -> Option<Nanos> {
    let rank = |count: u64| (count * percent).div_ceil(100);
    if seen.is_empty() {
        return None;
    }
    let before = timed.at_rank(rank(timed.count()));
    let longer = &seen[seen.partition_point(|&dur| before.is_some_and(|before| dur <= before))..];
    let rank = rank(timed.count() + longer.len() as u64);
    // A binary search finds how many of the `rank` shortest calls are in `longer`.
    let mut taken = rank.saturating_sub(timed.count());
    let mut limit = rank.min(longer.len() as u64);
    while taken < limit {
        let middle = taken.midpoint(limit);
        match timed.at_rank(rank - middle).is_some_and(|dur| dur > longer[middle as usize]) {
            true => taken = middle + 1,
            false => limit = middle,
        }
    }
    let after = timed.at_rank(rank - taken).max(longer[..taken as usize].last().copied());
    after.filter(|&after| before.is_none_or(|before| after > before))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_percentile_is_that_of_the_timed_calls_and_of_those_seen_for_longer(
            timed in prop::collection::vec(0..100i64, 0..40),
            mut seen in prop::collection::vec(0..200i64, 0..40),
            percent in 1..=100u64,
        ) {
            let naive = |mut all: Vec<Nanos>| {
                all.sort_unstable();
                let rank = (all.len() * percent as usize).div_ceil(100);
                rank.checked_sub(1).map(|index| all[index])
            };
            let before = naive(timed.clone());
            let longer = seen.iter().filter(|&&dur| Some(dur) > before);
            let after = naive(timed.iter().chain(longer).copied().collect());
            seen.sort_unstable();
            let found = raised_percentile(&mut Distribution::Exact(timed), &seen, percent);
            prop_assert_eq!(found.or(before), after);
        }
    }
}
