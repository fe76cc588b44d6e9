//! The calls that were not seen to end, and that took at least as long as they were seen.

use super::SlowCall;
use crate::distribution::Distribution;
use tracer_format::schema::Nanos;

#[derive(Default)]
pub struct Unfinished<'a> {
    /// How long each was seen, for those that were.
    pub(super) seen: Vec<Nanos>,
    /// The longest first.
    pub slowest: Vec<SlowCall<'a>>,
    /// Their time in the window. Every level of a recursion adds to it.
    pub total: Nanos,
    /// The part of all calls' time, these included, that is inside a call of the same function.
    pub(super) nested_dur: Nanos,
    /// What the percentiles are at least, where these calls raise them.
    pub p50: Option<Nanos>,
    pub p99: Option<Nanos>,
    /// When the first began that was cut without any sign of whether it went on.
    pub first_in_doubt: Option<Nanos>,
}

impl Unfinished<'_> {
    pub fn seen_calls(&self) -> u64 {
        self.seen.len() as u64
    }

    pub(super) fn rank_among(&mut self, timed: &mut Distribution) {
        self.seen.sort_unstable();
        [self.p50, self.p99] = [50, 99].map(|percent| raised(timed, &self.seen, percent));
    }
}

/// A call that was seen for less than the percentile may have ended on either side of it, and has
/// no say. One that was seen for longer is above it for sure.
fn raised(timed: &mut Distribution, seen: &[Nanos], percent: u64) -> Option<Nanos> {
    let rank = |count: u64| (count * percent).div_ceil(100);
    if seen.is_empty() {
        return None;
    }
    let before = timed.at_rank(rank(timed.count()));
    let longer = &seen[seen.partition_point(|&dur| Some(dur) <= before)..];
    let rank = rank(timed.count() + longer.len() as u64);
    // How many of the `rank` shortest of all are among `longer`.
    let (mut taken, mut limit) =
        (rank.saturating_sub(timed.count()), rank.min(longer.len() as u64));
    while taken < limit {
        let middle = taken.midpoint(limit);
        match timed.at_rank(rank - middle) > Some(longer[middle as usize]) {
            true => taken = middle + 1,
            false => limit = middle,
        }
    }
    let after = timed.at_rank(rank - taken).max(longer[..taken as usize].last().copied());
    after.filter(|_| after > before)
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
            let found = raised(&mut Distribution::Exact(timed), &seen, percent);
            prop_assert_eq!(found.or(before), after);
        }
    }
}
