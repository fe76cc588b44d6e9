//! How large a difference chance alone can make.

use libm::{erfc, lgamma};

use crate::analysis::distribution::Distribution;
use crate::schema::Nanos;

/// How many standard errors a normal estimate strays, up or down, with probability `risk`.
pub fn standard_errors(risk: f64) -> f64 {
    let (mut low, mut high) = (0.0, 40.0);
    for _ in 0..50 {
        let middle = f64::midpoint(low, high);
        if erfc(middle / std::f64::consts::SQRT_2) > risk { low = middle } else { high = middle }
    }
    high
}

/// The size and the scatter of some durations, by Welford's method.
#[derive(Clone, Copy, Default)]
pub struct Scatter {
    pub count: u64,
    pub sum: Nanos,
    mean: f64,
    deviations: f64,
}

impl Scatter {
    pub fn add(&mut self, value: Nanos) {
        self.count += 1;
        self.sum = self.sum.saturating_add(value);
        let step = value as f64 - self.mean;
        self.mean += step / self.count as f64;
        self.deviations += step * (value as f64 - self.mean);
    }

    /// Of the sum, if the program decides how many terms it has.
    pub fn variance(&self) -> f64 {
        self.deviations * self.count as f64 / (self.count.max(2) - 1) as f64
    }

    /// Of the sum, if the terms come at random too: the sum of their squares.
    pub fn variance_of_arrivals(&self) -> f64 {
        self.deviations + self.count as f64 * self.mean * self.mean
    }
}

/// How far the `percent`th percentile of `high` can lie above that of `low` by chance, whatever the
/// shape of their distribution. `None` if there are too few values for any distance to tell.
///
/// It takes a rank somewhat above the percentile in `low`, and finds the highest rank in `high` whose
/// value would exceed that one's with at most half of `risk` if both had one distribution.
pub fn percentile_error(
    low: &mut Distribution,
    high: &mut Distribution,
    percent: u8,
    risk: f64,
) -> Option<f64> {
    let (lows, highs, share) = (low.count(), high.count(), f64::from(percent) / 100.0);
    let (low_rank, high_rank) = (rank(lows, percent), rank(highs, percent));
    let reach = standard_errors(risk) * (lows as f64 * share * (1.0 - share) / 2.0).sqrt();
    let above = lows.min(low_rank + reach.ceil() as u64);
    let (mut safe, mut risky) = (0, high_rank + 1);
    while risky - safe > 1 {
        let middle = u64::midpoint(safe, risky);
        if chance_of_order(above, lows, middle, highs) <= risk / 2.0 {
            safe = middle;
        } else {
            risky = middle;
        }
    }
    let in_low = low.at_rank(above)? - low.at_rank(low_rank)?;
    let in_high = high.at_rank(high_rank)? - high.at_rank(safe)?;
    Some(in_low as f64 + in_high as f64)
}

/// By nearest rank.
pub fn rank(count: u64, percent: u8) -> u64 {
    (count * u64::from(percent)).div_ceil(100)
}

/// The chance that the `i`th of `m` values is less than the `j`th of `n` others from the same
/// distribution: that at least `i` of the least `i + j - 1` of them all are among the `m`.
fn chance_of_order(i: u64, m: u64, j: u64, n: u64) -> f64 {
    let ln_factorial = |n: u64| lgamma(n as f64 + 1.0);
    let ln_choose = |n, k| ln_factorial(n) - ln_factorial(k) - ln_factorial(n - k);
    let drawn = i + j - 1;
    // Terms further than this from the mean are below 1e-21, by Hoeffding's bound.
    let reach = 5.0 * (drawn as f64).sqrt() + 1.0;
    let mean = drawn as f64 * m as f64 / (m + n) as f64;
    let (first, last) = (i.max((mean - reach) as u64), drawn.min(m).min((mean + reach) as u64));
    let ways = ln_choose(m + n, drawn);
    (first..=last).map(|k| (ln_choose(m, k) + ln_choose(n, drawn - k) - ways).exp()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_normal_quantiles_are_those_of_the_tables() {
        for (risk, expected) in [(0.05, 1.959_964), (0.01, 2.575_829), (0.000_1, 3.890_592)] {
            assert!((standard_errors(risk) - expected).abs() < 1e-5);
        }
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
