//! Percentiles of durations: exact for as long as the caller can afford, then from a histogram.

use rustc_hash::FxHashMap;

use crate::schema::Nanos;

/// A bucket keeps this many leading bits of a value, so its middle is within 0.4% of all it holds.
const BITS: u32 = 8;

pub enum Distribution {
    Exact(Vec<Nanos>),
    /// Counts, by the middle of each bucket. There are at most 7,300.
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
                let shift = (Nanos::BITS - value.leading_zeros()).saturating_sub(BITS);
                *counts.entry(value >> shift << shift | 1 << shift >> 1).or_default() += 1;
            }
        }
    }

    /// How many values are kept one by one.
    pub fn held(&self) -> usize {
        match self {
            Self::Exact(values) => values.len(),
            Self::Buckets(_) => 0,
        }
    }

    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Exact(_))
    }

    /// Gives up exactness for bounded memory.
    pub fn coarsen(&mut self) {
        if let Self::Exact(values) = self {
            let values = std::mem::take(values);
            *self = Self::Buckets(FxHashMap::default());
            values.into_iter().for_each(|value| self.add(value));
        }
    }

    /// By nearest rank: the least value that at least `percent` of all do not exceed.
    pub fn percentile(&mut self, percent: u8) -> Option<Nanos> {
        let index = |count: u64| (count * u64::from(percent)).div_ceil(100).checked_sub(1);
        match self {
            Self::Exact(values) => {
                let index = index(values.len() as u64)? as usize;
                Some(*values.select_nth_unstable(index).1)
            }
            Self::Buckets(counts) => {
                let index = index(counts.values().sum())?;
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
        cubes.coarsen();
        assert_eq!(cubes.held(), 0);
        for percent in 1..=100 {
            let error = cubes.percentile(percent).unwrap() - truth(percent);
            assert!(error.abs() * 250 <= truth(percent), "p{percent} is off by {error}");
        }
    }
}
