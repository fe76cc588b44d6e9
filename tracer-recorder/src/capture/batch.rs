//! A batch holds every record of one or more consecutive time ranges, from all streams.

use std::ops::Range;

use crate::order::{self, RecordRef};
use crate::records::{RecordBuffer, RecordStream};

pub struct RecordBatch {
    buffer: RecordBuffer,
    sorted: Vec<RecordRef>,
}

impl RecordBatch {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { buffer: RecordBuffer::with_capacity(bytes), sorted: Vec::new() }
    }

    pub fn free_bytes(&self) -> usize {
        self.buffer.free_bytes()
    }

    pub fn clear(&mut self) {
        self.buffer.clear();
        self.sorted.clear();
    }

    /// Returns the CPU, the time and the bytes of each record, in time order.
    pub fn records(&self) -> impl Iterator<Item = (u32, u64, &[u8])> {
        self.sorted.iter().filter_map(|record_ref| {
            let words = record_ref.position as usize..self.buffer.position();
            self.buffer.records(words).next().map(|(ts, bytes)| (record_ref.cpu, ts, bytes))
        })
    }

    /// Adds the records from the start of `time` up to a watermark, and returns that watermark. It
    /// is the end of `time`, or earlier if the records would not fit or one is still being written.
    /// Later records stay in their rings, so no batch has to wait for the next one before it can be
    /// sorted.
    pub fn fill(&mut self, streams: &mut [&mut dyn RecordStream], time: Range<u64>) -> u64 {
        let watermark = self.watermark(streams, time);
        let drain = |stream: &mut &mut dyn RecordStream| {
            let start = self.buffer.position();
            stream.drain(watermark, &mut self.buffer);
            (stream.cpu(), start..self.buffer.position())
        };
        let segments = Vec::from_iter(streams.iter_mut().map(drain));
        let streams = segments.into_iter().map(|(cpu, words)| (cpu, self.buffer.positions(words)));
        order::merge(streams, &mut self.sorted);
        watermark
    }

    /// Finds the watermark by bisection. It settles for any time that fills at least half of the
    /// free space.
    fn watermark(&self, streams: &[&mut dyn RecordStream], time: Range<u64>) -> u64 {
        let free_bytes = self.buffer.free_bytes();
        // The records up to `fits` fit, and those up to `too_late` do not.
        let mut fits = time.start;
        let mut too_late = None;
        let mut until = time.end.max(time.start);
        loop {
            let mut bytes = 0;
            let mut readable = until;
            for stream in streams {
                let backlog = stream.backlog(until, free_bytes - bytes);
                readable = readable.min(backlog.blocked_after.unwrap_or(until)).max(time.start);
                bytes += backlog.bytes;
                if bytes > free_bytes {
                    break;
                }
            }
            if bytes > free_bytes {
                too_late = Some(until);
            } else if too_late.is_none() || readable < until || bytes >= free_bytes / 2 {
                return readable;
            } else {
                fits = until;
            }
            until = fits + (too_late.unwrap_or(fits) - fits) / 2;
            if until == fits {
                // One instant has more records than fit. It is taken in parts, once all earlier
                // records have been drained.
                let rest: usize = streams.iter().map(|stream| stream.backlog(fits, 0).bytes).sum();
                return if rest > 0 { fits } else { too_late.unwrap_or(fits) };
            }
        }
    }
}
