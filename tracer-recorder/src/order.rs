//! Merges streams of records by time. This module does not know what a record means.

/// The location of a record in its buffer, with the time by which it is sorted.
#[derive(Clone, Copy)]
pub struct RecordRef {
    /// The latest time in the record's stream up to this record. Unlike the record's own time, it
    /// never decreases.
    sort_time: u64,
    pub position: u32,
    pub cpu: u32,
}

/// Appends a reference to each record to `merged`, in time order. Each stream gives its CPU, and
/// the time and position of each record. The records of one stream keep their order even where
/// their times decrease, and a tie goes to the earlier stream.
pub fn merge(
    streams: impl Iterator<Item = (u32, impl Iterator<Item = (u64, usize)>)>,
    merged: &mut Vec<RecordRef>,
) {
    let start = merged.len();
    for (cpu, records) in streams {
        let mut sort_time = 0;
        merged.extend(records.map(|(ts, position)| {
            sort_time = ts.max(sort_time);
            RecordRef { sort_time, position: position as u32, cpu }
        }));
    }
    // The standard stable sort merges a few long runs quickly, and sorts many short ones without
    // the branches of a heap.
    merged[start..].sort_by_key(|record_ref| record_ref.sort_time);
}

#[test]
fn a_stream_keeps_its_order_and_wins_ties_with_later_ones() {
    let streams = [vec![(5, 0), (2, 1), (7, 2)], vec![(3, 3), (5, 4)]];
    let mut merged = Vec::new();
    merge((0..).zip(streams.map(Vec::into_iter)), &mut merged);
    assert_eq!(
        Vec::from_iter(merged.iter().map(|record_ref| record_ref.position)),
        [3, 0, 1, 4, 2]
    );
}
