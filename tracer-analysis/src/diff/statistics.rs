//! The statistics of sums: how large a difference chance alone can make.

use libm::erfc;

use tracer_format::schema::Nanos;

/// The probability of a false alarm. The metric has this much, and all other rows together have as
/// much again.
pub const ALPHA: f64 = 0.01;

/// Returns the number of standard errors that a normal estimate exceeds, up or down, with
/// probability `alpha`.
pub fn standard_errors(alpha: f64) -> f64 {
    let mut low = 0.0;
    let mut high = 40.0;
    for _ in 0..50 {
        let middle = f64::midpoint(low, high);
        if erfc(middle / std::f64::consts::SQRT_2) > alpha { low = middle } else { high = middle }
    }
    high
}

/// The count, mean and variance of some durations, by Welford's method.
#[derive(Clone, Copy, Default)]
pub struct RunningVariance {
    pub count: u64,
    pub sum: Nanos,
    mean: f64,
    deviations: f64,
}

impl RunningVariance {
    pub fn add(&mut self, value: Nanos) {
        self.count += 1;
        self.sum = self.sum.saturating_add(value);
        let step = value as f64 - self.mean;
        self.mean += step / self.count as f64;
        self.deviations += step * (value as f64 - self.mean);
    }

    pub fn mean(&self) -> f64 {
        self.mean
    }

    /// Returns the variance of the sum, if the program decides how many terms it has.
    pub fn variance(&self) -> f64 {
        self.deviations * self.count as f64 / (self.count.max(2) - 1) as f64
    }

    /// Returns the variance of the sum if the terms also arrive at random, which is the sum of
    /// their squares.
    pub fn variance_of_arrivals(&self) -> f64 {
        self.deviations + self.count as f64 * self.mean * self.mean
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_normal_quantiles_are_those_of_the_tables() {
        for (alpha, expected) in [(0.05, 1.959_964), (0.01, 2.575_829), (0.000_1, 3.890_592)] {
            assert!((standard_errors(alpha) - expected).abs() < 1e-5);
        }
    }
}
