//! A pack holds every record of one or more stretches of time, from all sources.

use std::ops::Range;

use crate::order::{self, Place};
use crate::records::{RecordBuffer, RecordStream};

pub struct RecordBatch {
    buffer: RecordBuffer,
    places: Vec<Place>,
}

impl RecordBatch {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { buffer: RecordBuffer::with_capacity(bytes), places: Vec::new() }
    }

    /// In bytes.
    pub fn room(&self) -> usize {
        self.buffer.room()
    }

    pub fn clear(&mut self) {
        self.buffer.clear();
        self.places.clear();
    }

    /// In the order of their times: each one's CPU, time and bytes.
    pub fn records(&self) -> impl Iterator<Item = (u32, u64, &[u8])> {
        self.places.iter().filter_map(|place| {
            let words = place.position as usize..self.buffer.position();
            self.buffer.records(words).next().map(|(ts, bytes)| (place.cpu, ts, bytes))
        })
    }

    /// Adds the records from the start of `time` to the watermark, which it returns: the end of
    /// `time`, or less if they would not fit or one is still being written. Later records stay in
    /// their rings, so no pack has to be held back for the next.
    pub fn fill(&mut self, sources: &mut [&mut dyn RecordStream], time: Range<u64>) -> u64 {
        let watermark = self.watermark(sources, time);
        let drain = |source: &mut &mut dyn RecordStream| {
            let start = self.buffer.position();
            source.drain(watermark, &mut self.buffer);
            (source.cpu(), start..self.buffer.position())
        };
        let segments = Vec::from_iter(sources.iter_mut().map(drain));
        let streams = segments.into_iter().map(|(cpu, words)| (cpu, self.buffer.positions(words)));
        order::merge(streams, &mut self.places);
        watermark
    }

    fn watermark(&self, sources: &[&mut dyn RecordStream], time: Range<u64>) -> u64 {
        let room = self.buffer.room();
        // Everything up to `fits` fits, and everything up to `too_late` does not.
        let (mut fits, mut too_late) = (time.start, None);
        let mut until = time.end.max(time.start);
        loop {
            let (mut bytes, mut readable) = (0, until);
            for source in sources {
                let backlog = source.backlog(until, room - bytes);
                readable = readable.min(backlog.blocked_after.unwrap_or(until)).max(time.start);
                bytes += backlog.bytes;
                if bytes > room {
                    break;
                }
            }
            if bytes > room {
                too_late = Some(until);
            } else if too_late.is_none() || readable < until || bytes >= room / 2 {
                return readable;
            } else {
                fits = until;
            }
            until = fits + (too_late.unwrap_or(fits) - fits) / 2;
            if until == fits {
                // One instant has more than a pack holds, so take it in parts, once the rest is out.
                let rest: usize = sources.iter().map(|source| source.backlog(fits, 0).bytes).sum();
                return if rest > 0 { fits } else { too_late.unwrap_or(fits) };
            }
        }
    }
}
