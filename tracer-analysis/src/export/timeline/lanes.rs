//! Spreads slices over lanes, so that within a lane they nest or are disjoint.
//!
//! Rows are written as they end, so a callee comes before its caller. In any other order the lanes
//! are still right, only more.

use tracer_format::schema::Nanos;

/// A slice tries this many lanes, and then one of the rest.
const SEARCHED: usize = 32;
/// A lane that has this many outermost slices takes the older half for one.
const REMEMBERED: usize = if cfg!(test) { 4 } else { 256 };

#[derive(Clone, Copy)]
struct Slice {
    start: Nanos,
    end: Nanos,
    depth: Option<i32>,
}

impl Slice {
    /// Strictly at the start: a viewer would take the one that it read first for the outer.
    fn encloses(&self, inner: &Self) -> bool {
        let is_deeper = self.depth.zip(inner.depth).is_none_or(|(outer, inner)| outer < inner);
        self.start < inner.start && inner.end <= self.end && is_deeper
    }
}

#[derive(Default)]
pub struct Lanes {
    /// The outermost slices of each, in order.
    lanes: Vec<Vec<Slice>>,
    /// Of the lanes that are not searched, the one that was used longest ago.
    turn: usize,
}

impl Lanes {
    /// A slice nests only in one of less `depth`, so spans that merely overlap never seem to.
    pub fn place(&mut self, start: Nanos, dur: Nanos, depth: Option<i32>) -> usize {
        let slice = Slice { start, end: start.saturating_add(dur), depth };
        let count = self.lanes.len();
        if let Some(lane) = (0..count.min(SEARCHED)).find(|&lane| add(&mut self.lanes[lane], slice))
        {
            return lane;
        }
        let lane = SEARCHED + self.turn;
        if lane < count && add(&mut self.lanes[lane], slice) {
            self.turn = (self.turn + 1) % (count - SEARCHED);
            return lane;
        }
        self.lanes.push(vec![slice]);
        count
    }
}

fn add(lane: &mut Vec<Slice>, slice: Slice) -> bool {
    let before = lane.partition_point(|other| other.end <= slice.start);
    if !lane[before..].iter().all(|other| slice.encloses(other)) {
        return false;
    }
    lane.truncate(before);
    lane.push(slice);
    if lane.len() >= REMEMBERED {
        let start = lane[0].start;
        let depth = lane[..=REMEMBERED / 2].iter().filter_map(|slice| slice.depth).min();
        lane.drain(..REMEMBERED / 2);
        lane[0] = Slice { start, end: lane[0].end, depth };
    }
    true
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn callers_share_a_lane_with_any_number_of_callees() {
        let mut lanes = Lanes::default();
        assert!((0..100).all(|n| lanes.place(10 + 10 * n, 10, Some(2)) == 0));
        assert_eq!([lanes.place(5, 2000, Some(1)), lanes.place(0, 2005, Some(0))], [0, 0]);
        assert_eq!(lanes.place(-1, 3000, Some(0)), 1);
    }

    #[test]
    fn a_queue_of_spans_needs_no_more_lanes_than_are_open() {
        let mut lanes = Lanes::default();
        assert_eq!((0..5000).map(|n| lanes.place(n, 100, Some(0))).max(), Some(99));
    }

    proptest! {
        #[test]
        fn in_any_order_no_two_slices_of_a_lane_cross(
            mut slices in prop::collection::vec((0..200i64, 0..60i64, prop::option::of(0..4)), 0..150),
            by_end: bool,
        ) {
            if by_end {
                slices.sort_by_key(|slice| slice.0 + slice.1);
            }
            let (mut lanes, mut placed) = (Lanes::default(), Vec::<(usize, i64, i64)>::new());
            for (start, dur, depth) in slices {
                let (lane, end) = (lanes.place(start, dur, depth), start + dur);
                for &(_, from, to) in placed.iter().filter(|(other, ..)| *other == lane) {
                    prop_assert!(to <= start || (start < from && to <= end));
                }
                placed.push((lane, start, end));
            }
        }
    }
}
