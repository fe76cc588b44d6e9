//! A histogram of durations that takes a few bytes, and whose bounds are round numbers.

use tracer_format::schema::Nanos;

/// The upper bounds of the buckets: 10 µs, 20 µs, 50 µs, 100 µs and so on.
const BOUNDS: [Nanos; 27] = {
    let (mut bounds, mut index) = ([0; 27], 0);
    while index < bounds.len() {
        bounds[index] = [1, 2, 5][index % 3] * 10_i64.pow(4 + index as u32 / 3);
        index += 1;
    }
    bounds
};

#[derive(Clone, Default)]
pub struct Histogram([u32; BOUNDS.len()]);

impl Histogram {
    fn index(dur: Nanos) -> usize {
        BOUNDS.partition_point(|&bound| bound <= dur).min(BOUNDS.len() - 1)
    }

    fn bucket(&mut self, dur: Nanos) -> &mut u32 {
        &mut self.0[Self::index(dur)]
    }

    pub fn add(&mut self, dur: Nanos) {
        *self.bucket(dur) = self.bucket(dur).saturating_add(1);
    }

    pub fn without(&self, dur: Nanos) -> Self {
        let mut rest = self.clone();
        *rest.bucket(dur) = rest.bucket(dur).saturating_sub(1);
        rest
    }

    pub fn merge(&mut self, other: &Self) {
        self.0
            .iter_mut()
            .zip(other.0)
            .for_each(|(count, more)| *count = count.saturating_add(more));
    }

    pub fn count(&self) -> u64 {
        self.0.iter().copied().map(u64::from).sum()
    }

    /// Returns a bound that nine in ten durations stay under.
    pub fn usual(&self) -> Option<Nanos> {
        self.bound(9)
    }

    /// Returns how many durations may be `dur` or longer.
    pub fn count_from(&self, dur: Nanos) -> u64 {
        self.0[Self::index(dur)..].iter().copied().map(u64::from).sum()
    }

    /// Returns a bound that so many `tenths` of the durations stay under.
    pub fn bound(&self, tenths: u64) -> Option<Nanos> {
        let wanted = (self.count() * tenths).div_ceil(10);
        let mut seen = 0;
        let is_enough = |count: &u32| {
            seen += u64::from(*count);
            seen >= wanted.max(1)
        };
        Some(BOUNDS[self.0.iter().position(is_enough)?])
    }
}
