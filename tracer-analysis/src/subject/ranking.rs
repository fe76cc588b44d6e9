//! Picks the slowest and the typical ones from a stream of calls or requests.

use std::collections::BTreeMap;

use anyhow::Result;

use super::interval::Subject;
use tracer_format::schema::Nanos;

/// The slow ones are the slowest hundredth, up to this many.
const MAX_SLOW: usize = 20;
const MAX_TYPICAL: usize = 50;
/// With more than twice this many, the median is that of an even sample.
const SAMPLE_SIZE: usize = 1 << 15;

/// The slowest and the typical calls of one function, or requests of one name.
pub struct Ranked {
    /// The number of those that have a duration, or a lower bound for it.
    pub count: u64,
    /// The median of those that were seen whole.
    pub median: Option<Nanos>,
    /// The slowest, with the slowest first. None overlaps another, or a typical one.
    pub slow: Vec<Subject>,
    /// Those nearest the median.
    pub typical: Vec<Subject>,
    /// The number of those whose duration is unknown, one of which may have been slower.
    pub unfinished: u64,
}

/// A row's duration, start and id.
type Key = (Nanos, Nanos, i64);

pub(super) struct Ranking<T> {
    count: u64,
    stride: u64,
    slowest: BTreeMap<Key, T>,
    sample: Vec<(Key, T)>,
}

impl<T: Clone> Ranking<T> {
    pub fn new() -> Self {
        Self { count: 0, stride: 1, slowest: BTreeMap::new(), sample: Vec::new() }
    }

    /// Unless the row `is_whole`, its duration is a lower bound.
    pub fn add(&mut self, key: Key, is_whole: bool, row: T) {
        self.count += 1;
        if self.slowest.len() < MAX_SLOW || self.slowest.keys().next() < Some(&key) {
            self.slowest.insert(key, row.clone());
        }
        if self.slowest.len() > MAX_SLOW {
            self.slowest.pop_first();
        }
        // Rows are sampled by a hash of their id, since a program's work may be periodic.
        let is_sampled = |&(.., id): &Key, stride: u64| {
            ((id as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32).is_multiple_of(stride)
        };
        self.sample.extend((is_whole && is_sampled(&key, self.stride)).then_some((key, row)));
        if self.sample.len() == 2 * SAMPLE_SIZE && self.stride < 1 << 32 {
            self.stride *= 2;
            self.sample.retain(|(key, _)| is_sampled(key, self.stride));
        }
    }

    /// Returns `None` if no row was added.
    pub fn finish(
        self,
        unfinished: u64,
        subject: impl Fn(T) -> Result<Subject>,
    ) -> Result<Option<Ranked>> {
        let Self { count, slowest, mut sample, .. } = self;
        sample.sort_unstable_by_key(|&(key, _)| key);
        let median = sample.get(sample.len().saturating_sub(1) / 2).map(|&((dur, ..), _)| dur);
        // Typical ones come from the middle half, with those nearest the median first.
        let quarter = sample.len() / 4;
        let mut middle = Vec::from_iter(sample.drain(quarter..sample.len() - quarter));
        middle.sort_by_key(|&((dur, ..), _)| dur.abs_diff(median.unwrap_or(0)));
        let mut taken = Vec::<Key>::new();
        let mut take_if_free = |(key, _): &(Key, T)| {
            let end = |&(dur, ts, _): &Key| ts.saturating_add(dur);
            let free = taken.iter().all(|other| end(other) <= key.1 || end(key) <= other.1)
                && !taken.contains(key);
            taken.extend(free.then_some(*key));
            free
        };
        let slow = slowest.into_iter().rev().take((count / 100).max(1) as usize);
        let slow = slow.filter(&mut take_if_free).map(|(_, row)| subject(row));
        let slow = slow.collect::<Result<Vec<_>>>()?;
        let typical = middle.into_iter().filter(take_if_free).take(MAX_TYPICAL);
        let typical = typical.map(|(_, row)| subject(row)).collect::<Result<_>>()?;
        Ok((count > 0).then_some(Ranked { count, median, slow, typical, unfinished }))
    }
}
