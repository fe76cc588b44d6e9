//! Lists the finished parts, and decides which must be deleted. It has no clock and does no I/O.

use std::collections::BTreeMap;
use std::time::SystemTime;

use tracer_format::store::Usage;

use crate::record::options::Retain;

/// Under a limit on size, a part ends when it reaches the limit divided by this.
pub const PARTS_IN_LIMIT: u64 = 8;

#[derive(Clone, Copy)]
pub struct RetainedPart {
    pub usage: Usage,
    pub ended: SystemTime,
}

/// The finished parts, by number. The total is cached, so that the work for each new part does not
/// grow with their count.
#[derive(Default)]
pub struct Inventory {
    parts: BTreeMap<u64, RetainedPart>,
    total: Usage,
}

impl Inventory {
    pub fn total(&self) -> Usage {
        self.total
    }

    pub fn len(&self) -> usize {
        self.parts.len()
    }

    pub fn get(&self, number: u64) -> Option<RetainedPart> {
        self.parts.get(&number).copied()
    }

    pub fn insert(&mut self, number: u64, part: RetainedPart) {
        let replaced = self.parts.insert(number, part);
        self.total = self.total + part.usage - replaced.map(|it| it.usage).unwrap_or_default();
    }

    /// Forgets the parts that are not in `present`, which must be sorted.
    pub fn keep_only(&mut self, present: &[u64]) {
        self.parts.retain(|number, _| present.binary_search(number).is_ok());
        self.total = self.parts.values().fold(Usage::default(), |sum, part| sum + part.usage);
    }

    /// Returns the oldest part, unless it is also the newest.
    pub fn oldest(&self) -> Option<u64> {
        if self.len() > 1 { self.parts.keys().next().copied() } else { None }
    }

    pub fn pop(&mut self) -> Option<u64> {
        let (number, part) = self.parts.remove_entry(&self.oldest()?)?;
        self.total = self.total - part.usage;
        Some(number)
    }

    /// Returns whether the oldest part is past the limit.
    pub fn is_past(&self, retain: Retain, now: SystemTime) -> bool {
        match retain {
            // A part whose wall clock was ahead of `now` counts as old as the next part whose clock
            // was not.
            Retain::For(dur) => (self.parts.values())
                .find_map(|part| now.duration_since(part.ended).ok())
                .is_some_and(|age| age > dur),
            // Space is left for the part that is being written, and for the copy of one that is
            // being compacted.
            Retain::Bytes(limit) => {
                let next = self.recent().bytes.max(limit / PARTS_IN_LIMIT);
                self.total.bytes > limit.saturating_sub(2 * next)
            }
        }
    }

    /// Returns whether the disk lacks space for the `open` part to grow as much again, and for a
    /// copy.
    pub fn lacks_space(&self, open: Usage, allowance: Usage) -> bool {
        let next = self.recent().max(open);
        (self.total + open + next + next).exceeds(allowance)
    }

    fn recent(&self) -> Usage {
        self.parts.values().rev().take(2).fold(Usage::default(), |most, part| most.max(part.usage))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    /// Returns how many of ten parts are deleted. All but the `first` are alike, and ended ten
    /// seconds apart.
    fn gone(first: (u64, u64), is_over: impl Fn(&Inventory) -> bool) -> usize {
        let mut parts = Inventory::default();
        for (number, (bytes, ended)) in
            (1..).zip([first].into_iter().chain((2..=10).map(|n| (100, 10 * n))))
        {
            parts.insert(
                number,
                RetainedPart { usage: Usage { bytes, inodes: 40 }, ended: at(ended) },
            );
        }
        std::iter::from_fn(|| is_over(&parts).then(|| parts.pop())?).count()
    }

    #[test]
    fn the_oldest_go_until_the_rest_and_the_next_fit() {
        let past = |first| move |retain| gone(first, |parts| parts.is_past(retain, at(100)));
        assert_eq!([800, 1400, 1].map(Retain::Bytes).map(past((100, 10))), [4, 0, 9]);
        let ages = [35, 30, 1000].map(Duration::from_secs).map(Retain::For);
        assert_eq!(ages.map(past((100, 10))), [6, 6, 0]);
        assert_eq!([ages[0], Retain::Bytes(1400)].map(past((1000, 1_000_000))), [6, 1]);
    }

    #[test]
    fn a_part_with_a_slow_clock_takes_no_older_one_with_it() {
        let mut parts = Inventory::default();
        for (number, ended) in (1..).zip([1000, 1010, 3, 1030]) {
            parts.insert(number, RetainedPart { usage: Usage::default(), ended: at(ended) });
        }
        let is_past = |now| parts.is_past(Retain::For(Duration::from_secs(100)), at(now));
        assert_eq!([5, 1040, 1101].map(is_past), [false, false, true]);
    }

    #[test]
    fn blocks_and_inodes_are_both_limits() {
        let open = Usage { bytes: 50, inodes: 40 };
        let deleted =
            |(bytes, inodes)| gone((100, 10), |it| it.lacks_space(open, Usage { bytes, inodes }));
        assert_eq!([(1250, 520), (1000, 520), (1250, 400), (0, 0)].map(deleted), [0, 3, 3, 9]);
    }
}
