//! Raises a percentile by the calls or requests whose end was not recorded.

use super::distribution::Distribution;
use tracer_format::schema::Nanos;

/// Returns the percentile with the unfinished ones included, if they raise it. One that was `seen`
/// for longer than the percentile is certainly above it. One that was seen for less may have ended
/// on either side, and is ignored.
pub fn raised_percentile(
    timed: &mut Distribution,
    seen: &mut Distribution,
    percent: u64,
) -> Option<Nanos> {
    let rank = |count: u64| (count * percent).div_ceil(100);
    if seen.count() == 0 {
        return None;
    }
    let before = timed.at_rank(rank(timed.count()));
    let shorter = before.map_or(0, |before| seen.count_up_to(before));
    let longer = seen.count() - shorter;
    let rank = rank(timed.count() + longer);
    // A binary search finds how many of the `rank` shortest are among the longer ones.
    let mut taken = rank.saturating_sub(timed.count());
    let mut limit = rank.min(longer);
    while taken < limit {
        let middle = taken.midpoint(limit);
        match timed.at_rank(rank - middle) > seen.at_rank(shorter + middle + 1) {
            true => taken = middle + 1,
            false => limit = middle,
        }
    }
    let last_taken = seen.at_rank(shorter + taken).filter(|_| taken > 0);
    let after = timed.at_rank(rank - taken).max(last_taken);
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
            seen in prop::collection::vec(0..200i64, 0..40),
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
            let found = raised_percentile(&mut Distribution::Exact(timed), &mut Distribution::Exact(seen), percent);
            prop_assert_eq!(found.or(before), after);
        }
    }
}
