//! Spreads the slices of a track over subtracks, so that within a subtrack they nest or are
//! disjoint.
//!
//! A trace has its rows in the order in which they ended, so a callee comes before its caller. Any
//! other order also gives a correct result, but may need more subtracks.

use tracer_format::schema::Nanos;

/// A new slice is tried on this many subtracks, and then on only one of the others, which bounds
/// the time per slice.
const MAX_SEARCHED: usize = 32;
/// When a subtrack has this many outermost slices, the older half is merged into one, which bounds
/// its memory.
const MAX_REMEMBERED: usize = if cfg!(test) { 4 } else { 256 };

#[derive(Clone, Copy)]
struct Slice {
    start: Nanos,
    end: Nanos,
    depth: Option<i32>,
}

impl Slice {
    /// The outer slice must start strictly earlier. Of two slices that start together, a viewer
    /// takes the first that it reads to be the outer one, and that would be the callee.
    fn encloses(&self, inner: &Self) -> bool {
        let is_deeper = self.depth.zip(inner.depth).is_none_or(|(outer, inner)| outer < inner);
        self.start < inner.start && inner.end <= self.end && is_deeper
    }
}

#[derive(Default)]
pub struct Subtracks {
    /// For each subtrack, its outermost slices in order of time.
    subtracks: Vec<Vec<Slice>>,
    /// Which of the subtracks beyond `MAX_SEARCHED` was used longest ago, counted from the first of
    /// them.
    oldest: usize,
}

impl Subtracks {
    /// Adds a slice and returns its subtrack. A slice nests only in one with a smaller `depth`, so
    /// that unrelated spans do not look like caller and callee.
    pub fn place(&mut self, start: Nanos, dur: Nanos, depth: Option<i32>) -> usize {
        let slice = Slice { start, end: start.saturating_add(dur), depth };
        let count = self.subtracks.len();
        if let Some(subtrack) = (0..count.min(MAX_SEARCHED))
            .find(|&subtrack| try_add(&mut self.subtracks[subtrack], slice))
        {
            return subtrack;
        }
        let subtrack = MAX_SEARCHED + self.oldest;
        if subtrack < count && try_add(&mut self.subtracks[subtrack], slice) {
            self.oldest = (self.oldest + 1) % (count - MAX_SEARCHED);
            return subtrack;
        }
        self.subtracks.push(vec![slice]);
        count
    }
}

/// Adds `slice` and returns true, if it follows or encloses each of the subtrack's slices.
fn try_add(subtrack: &mut Vec<Slice>, slice: Slice) -> bool {
    let before = subtrack.partition_point(|other| other.end <= slice.start);
    if !subtrack[before..].iter().all(|other| slice.encloses(other)) {
        return false;
    }
    subtrack.truncate(before);
    subtrack.push(slice);
    if subtrack.len() >= MAX_REMEMBERED {
        let start = subtrack[0].start;
        let depth = subtrack[..=MAX_REMEMBERED / 2].iter().filter_map(|slice| slice.depth).min();
        subtrack.drain(..MAX_REMEMBERED / 2);
        subtrack[0] = Slice { start, end: subtrack[0].end, depth };
    }
    true
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn callers_share_a_subtrack_with_any_number_of_callees() {
        let mut subtracks = Subtracks::default();
        assert!((0..100).all(|n| subtracks.place(10 + 10 * n, 10, Some(2)) == 0));
        assert_eq!([subtracks.place(5, 2000, Some(1)), subtracks.place(0, 2005, Some(0))], [0, 0]);
        assert_eq!(subtracks.place(-1, 3000, Some(0)), 1);
    }

    #[test]
    fn a_queue_of_spans_needs_no_more_subtracks_than_are_open() {
        let mut subtracks = Subtracks::default();
        assert_eq!((0..5000).map(|n| subtracks.place(n, 100, Some(0))).max(), Some(99));
    }

    proptest! {
        #[test]
        fn in_any_order_no_two_slices_of_a_subtrack_cross(
            mut slices in prop::collection::vec((0..200i64, 0..60i64, prop::option::of(0..4)), 0..150),
            by_end: bool,
        ) {
            if by_end {
                slices.sort_by_key(|slice| slice.0 + slice.1);
            }
            let (mut subtracks, mut placed) = (Subtracks::default(), Vec::<(usize, i64, i64)>::new());
            for (start, dur, depth) in slices {
                let (subtrack, end) = (subtracks.place(start, dur, depth), start + dur);
                for &(_, from, to) in placed.iter().filter(|(other, ..)| *other == subtrack) {
                    prop_assert!(to <= start || (start < from && to <= end));
                }
                placed.push((subtrack, start, end));
            }
        }
    }
}
