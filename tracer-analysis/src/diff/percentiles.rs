//! Finds how far a percentile can move by chance. Only ranks are used, so nothing is assumed of the
//! distribution.

use libm::lgamma;

use super::statistics::ALPHA;
use crate::totals::Distribution;

/// The number of pairs of ranks that are tried.
const TRIES: u64 = 8;
/// One pair of ranks gets this part of alpha. Half of alpha is for the other direction, and the
/// pairs overlap so much that all together err no more often than three would.
const ALPHA_OF_PAIR: f64 = 1.0 / 6.0;

/// Returns the rank of a percentile, by the nearest-rank method.
pub fn rank(count: u64, percent: u8) -> u64 {
    (count * u64::from(percent)).div_ceil(100)
}

/// Returns the number of calls on each side below which no rise of the percentile alone could be
/// told from chance.
pub fn calls_needed(percent: u8) -> u64 {
    let is_enough = |&n: &u64| chance_of_order(n, n, rank(n, percent), n) <= ALPHA_OF_PAIR * ALPHA;
    let step = (100 / u64::from(100 - percent)) as usize;
    (step as u64..).step_by(step).find(is_enough).unwrap_or(u64::MAX)
}

/// Returns the smallest change of the `percent`th percentile, in the direction that it took, that
/// chance makes with a probability below `alpha`. It is `None` if there are too few values for any
/// change to be significant.
///
/// A change is significant if a value at or below the percentile of the higher side exceeds one at
/// or above that of the lower side, by ranks that one distribution would hardly put in that order.
/// Only the shape of `after` counts, so a change does not widen its own margin.
pub fn margin(sides: [&mut Distribution; 2], percent: u8, alpha: f64) -> Option<f64> {
    let [before, after] = sides;
    let at = |side: &mut Distribution| side.at_rank(rank(side.count(), percent));
    let was = at(before)? as f64;
    let is = at(after)? as f64;
    let has_risen = is >= was;
    let (low, high) = if has_risen { (before, after) } else { (after, before) };
    let margins =
        significant_ranks(low.count(), high.count(), percent, alpha).filter_map(|(i, j)| {
            let above = low.at_rank(i)?.max(1) as f64;
            let below = high.at_rank(j)?.max(1) as f64;
            Some(if has_risen {
                above * is.max(1.0) / below - was
            } else {
                was - below * is / above
            })
        });
    margins.min_by(f64::total_cmp).map(|margin| margin.max(0.0))
}

/// Returns pairs of a rank among `lows` and a rank among `highs`, such that the first value is
/// hardly ever the lesser if nothing has changed. The first rank is at least the percentile's, and
/// the second at most.
fn significant_ranks(
    lows: u64,
    highs: u64,
    percent: u8,
    alpha: f64,
) -> impl Iterator<Item = (u64, u64)> {
    let first = rank(lows, percent);
    let last = rank(highs, percent);
    let alpha = ALPHA_OF_PAIR * alpha;
    let is_significant = move |i, j| chance_of_order(i, lows, j, highs) <= alpha;
    let furthest = first_where(first..lows, |i| is_significant(i, last));
    let mut ranks = Vec::from_iter((0..=TRIES).map(|n| first + (furthest - first) * n / TRIES));
    ranks.dedup();
    let highest_for = move |i| first_where(1..last + 1, |j| !is_significant(i, j)) - 1;
    ranks.into_iter().map(move |i| (i, highest_for(i))).filter(|&(_, j)| j > 0)
}

/// Returns the first number that passes the test, or else the end of the range. All later numbers
/// must pass too.
fn first_where(mut range: std::ops::Range<u64>, test: impl Fn(u64) -> bool) -> u64 {
    while !range.is_empty() {
        let middle = u64::midpoint(range.start, range.end);
        if test(middle) { range.end = middle } else { range.start = middle + 1 }
    }
    range.end
}

/// Returns the probability that the `i`th of `m` values is less than the `j`th of `n` others from
/// the same distribution. That is so if at least `i` of the smallest `i + j - 1` of them all are
/// among the `m`.
fn chance_of_order(i: u64, m: u64, j: u64, n: u64) -> f64 {
    let ln_factorial = |n: u64| lgamma(n as f64 + 1.0);
    let ln_choose = |n, k| ln_factorial(n) - ln_factorial(k) - ln_factorial(n - k);
    let drawn = i + j - 1;
    // Terms further than this from the mean are below 1e-21, by Hoeffding's bound.
    let reach = 5.0 * (drawn as f64).sqrt() + 1.0;
    let mean = drawn as f64 * m as f64 / (m + n) as f64;
    let first = i.max((mean - reach) as u64);
    let last = drawn.min(m).min((mean + reach) as u64);
    let ways = ln_choose(m + n, drawn);
    (first..=last).map(|k| (ln_choose(m, k) + ln_choose(n, drawn - k) - ways).exp()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_says_how_many_calls_are_needed() {
        let [p50, p99] = [50, 99].map(calls_needed);
        let words = format!("under {p99} calls for `p99`, {p50} for `p50`");
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/diff.md"));
        assert!(page.unwrap().contains(&words), "{words}");
    }

    #[test]
    fn a_margin_does_not_grow_with_the_regression() {
        let times = |scale: i64, of_tail: i64| {
            let time = |n: i64| scale * (1000 + n) * if n > 1960 { of_tail } else { 1 };
            Distribution::Exact((1..=2000).map(time).collect())
        };
        let of = |mut after| margin([&mut times(1, 1), &mut after], 99, ALPHA).unwrap();
        let unchanged = of(times(1, 1));
        assert!((of(times(5, 1)) - unchanged).abs() < 1e-6 && of(times(1, 300)) <= 1.5 * unchanged);
    }

    #[test]
    fn the_chance_of_an_order_is_that_of_counting_every_shuffle() {
        let (m, n) = (5, 7);
        let shuffles: Vec<u32> =
            (0..1u32 << (m + n)).filter(|bits| bits.count_ones() == m).collect();
        let place = |bits: u32, rank| (0..m + n).filter(|at| bits >> at & 1 == 1).nth(rank - 1);
        for (i, j) in (1..=m as usize).flat_map(|i| (1..=n as usize).map(move |j| (i, j))) {
            let so = shuffles.iter().filter(|&&bits| place(bits, i) < place(!bits, j)).count();
            let chance = chance_of_order(i as u64, m.into(), j as u64, n.into());
            assert!((chance - so as f64 / shuffles.len() as f64).abs() < 1e-9, "{i} {j}");
        }
    }
}
