//! Percentiles of durations. They are exact up to a limit on memory, and come from a histogram
//! beyond it.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use tracer_format::schema::Nanos;

/// A bucket keeps this many leading bits of a value, so its middle is within 0.4% of every value in
/// it.
const BUCKET_BITS: u32 = 8;

/// The maximum number of values that are kept individually, for all keys together. They take 32
/// MiB.
const MAX_EXACT_VALUES: usize = 4 << 20;

#[derive(Clone, Copy, Default)]
pub struct Percentiles {
    pub p50: Option<Nanos>,
    pub p99: Option<Nanos>,
    /// Whether the percentiles come from a histogram.
    pub approximate: bool,
}

/// A distribution for each key. When memory runs out, the largest one becomes a histogram.
pub struct Distributions<K> {
    /// Each distribution is paired with its maximum value.
    all: FxHashMap<K, (Distribution, Nanos)>,
    exact_len: usize,
}

impl<K: Eq + Hash> Distributions<K> {
    pub fn new() -> Self {
        Self { all: FxHashMap::default(), exact_len: 0 }
    }

    pub fn add(&mut self, key: K, value: Nanos) {
        let (values, max) = self.all.entry(key).or_default();
        values.add(value);
        *max = value.max(*max);
        self.exact_len += usize::from(values.is_exact());
        if self.exact_len >= MAX_EXACT_VALUES
            && let Some((largest, _)) = self.all.values_mut().max_by_key(|(all, _)| all.exact_len())
        {
            self.exact_len -= largest.exact_len();
            largest.convert_to_buckets();
        }
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut Distribution> {
        self.all.get_mut(key).map(|(values, _)| values)
    }

    pub fn into_each(self) -> impl Iterator<Item = (K, Distribution)> {
        self.all.into_iter().map(|(key, (values, _))| (key, values))
    }

    pub fn finish(self) -> impl Iterator<Item = (K, Percentiles)> {
        self.all.into_iter().map(|(key, (mut values, max))| (key, values.percentiles(max)))
    }
}

pub enum Distribution {
    Exact(Vec<Nanos>),
    /// The number of values in each bucket, by the bucket's middle. There are at most 7,300
    /// buckets.
    Buckets(FxHashMap<Nanos, u64>),
}

impl Default for Distribution {
    fn default() -> Self {
        Self::Exact(Vec::new())
    }
}

impl Distribution {
    pub fn add(&mut self, value: Nanos) {
        let value = value.max(0);
        match self {
            Self::Exact(values) => values.push(value),
            Self::Buckets(counts) => {
                let shift = (Nanos::BITS - value.leading_zeros()).saturating_sub(BUCKET_BITS);
                *counts.entry(value >> shift << shift | 1 << shift >> 1).or_default() += 1;
            }
        }
    }

    /// Returns the number of values that are kept individually.
    fn exact_len(&self) -> usize {
        match self {
            Self::Exact(values) => values.len(),
            Self::Buckets(_) => 0,
        }
    }

    fn is_exact(&self) -> bool {
        matches!(self, Self::Exact(_))
    }

    /// Gives up exactness for bounded memory.
    fn convert_to_buckets(&mut self) {
        if let Self::Exact(values) = self {
            let values = std::mem::take(values);
            *self = Self::Buckets(FxHashMap::default());
            values.into_iter().for_each(|value| self.add(value));
        }
    }

    /// Uses the nearest-rank method: the result is the smallest value that at least `percent` of
    /// all values do not exceed.
    pub fn percentile(&mut self, percent: u8) -> Option<Nanos> {
        self.at_rank((self.count() * u64::from(percent)).div_ceil(100))
    }

    /// `max` is the greatest value, since the middle of a bucket can lie above every value in it.
    pub fn percentiles(&mut self, max: Nanos) -> Percentiles {
        let [p50, p99] = [50, 99].map(|percent| self.percentile(percent).min(Some(max)));
        Percentiles { p50, p99, approximate: !self.is_exact() }
    }

    pub fn count(&self) -> u64 {
        match self {
            Self::Exact(values) => values.len() as u64,
            Self::Buckets(counts) => counts.values().sum(),
        }
    }

    /// Returns the number of values that do not exceed `limit`.
    pub fn count_up_to(&self, limit: Nanos) -> u64 {
        match self {
            Self::Exact(values) => values.iter().filter(|&&value| value <= limit).count() as u64,
            Self::Buckets(counts) => counts.iter().filter(|it| *it.0 <= limit).map(|it| it.1).sum(),
        }
    }

    /// Returns the value with this rank. The smallest value has rank 1.
    pub fn at_rank(&mut self, rank: u64) -> Option<Nanos> {
        let index = rank.checked_sub(1).filter(|&index| index < self.count())?;
        match self {
            Self::Exact(values) => Some(*values.select_nth_unstable(index as usize).1),
            Self::Buckets(counts) => {
                let mut buckets: Vec<_> = counts.iter().collect();
                buckets.sort_unstable();
                let mut seen = 0;
                buckets.into_iter().find_map(|(&value, count)| {
                    seen += count;
                    (seen > index).then_some(value)
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_exact_and_then_within_the_stated_error() {
        let mut cubes = Distribution::default();
        assert_eq!(cubes.percentile(50), None);
        (1..=1000).rev().for_each(|n: Nanos| cubes.add(n.pow(3)));
        let truth = |percent| (Nanos::from(percent) * 10).pow(3);
        for percent in 1..=100 {
            assert_eq!(cubes.percentile(percent), Some(truth(percent)));
        }
        cubes.convert_to_buckets();
        assert_eq!(cubes.exact_len(), 0);
        for percent in 1..=100 {
            let error = cubes.percentile(percent).unwrap() - truth(percent);
            assert!(error.abs() * 250 <= truth(percent), "p{percent} is off by {error}");
        }
    }
}
