//! Merges streams of records by time. Does not know what a record means.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use crate::records::Records;

/// Calls `each` with the CPU, the time and the bytes of every record. Records of one stream keep
/// their order even where their times do not, and a tie goes to the earlier stream.
pub fn merge<'a, E>(
    streams: impl Iterator<Item = (u32, Records<'a>)>,
    mut each: impl FnMut(u32, u64, &'a [u8]) -> Result<(), E>,
) -> Result<(), E> {
    let mut streams: Vec<_> = streams.collect();
    let heads = streams.iter().enumerate();
    let mut heads: BinaryHeap<_> = heads
        .filter_map(|(index, (_, records))| Some(Reverse((records.next_time()?, index))))
        .collect();
    while let Some(mut head) = heads.peek_mut() {
        let Reverse((_, index)) = *head;
        let (cpu, records) = &mut streams[index];
        let record = records.next();
        match records.next_time().filter(|_| record.is_some()) {
            Some(ts) => *head = Reverse((ts, index)),
            None => drop(PeekMut::pop(head)),
        }
        if let Some((ts, bytes)) = record {
            each(*cpu, ts, bytes)?;
        }
    }
    Ok(())
}
