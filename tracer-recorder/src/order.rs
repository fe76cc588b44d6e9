//! Merges streams of records by time. Does not know what a record means.

/// Where a record is, and its turn.
#[derive(Clone, Copy)]
pub struct Place {
    /// The latest time in its stream so far.
    due: u64,
    pub position: u32,
    pub cpu: u32,
}

/// Adds the places of all records to `merged`, in order. Each stream has its CPU, and the time and
/// position of each record. Its records keep their order even where their times do not, and a tie
/// goes to the earlier stream.
pub fn merge(
    streams: impl Iterator<Item = (u32, impl Iterator<Item = (u64, usize)>)>,
    merged: &mut Vec<Place>,
) {
    let start = merged.len();
    for (cpu, records) in streams {
        let mut due = 0;
        merged.extend(records.map(|(ts, position)| {
            due = ts.max(due);
            Place { due, position: position as u32, cpu }
        }));
    }
    // It merges a few long runs, and sorts many short ones without the branches of a heap.
    merged[start..].sort_by_key(|place| place.due);
}

#[test]
fn a_stream_keeps_its_order_and_wins_ties_with_later_ones() {
    let (streams, mut merged) = ([vec![(5, 0), (2, 1), (7, 2)], vec![(3, 3), (5, 4)]], Vec::new());
    merge((0..).zip(streams.map(Vec::into_iter)), &mut merged);
    assert_eq!(Vec::from_iter(merged.iter().map(|place| place.position)), [3, 0, 1, 4, 2]);
}
