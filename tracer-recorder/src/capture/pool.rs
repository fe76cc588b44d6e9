//! A fixed number of batches that circulate between the capture thread and the thread that reads
//! them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::RecordBatch;
use crate::records::RecordStream;

/// With [`batch_size`], this makes 16 MiB on most hosts. Each batch is allocated when it is first
/// needed.
const MAX_BATCHES: usize = 64;
/// Batches that have been unused for this many nanoseconds are freed. Otherwise the pool would keep
/// the memory of its longest stall permanently.
const MAX_IDLE: u64 = 5_000_000_000;

fn batch_size(cpus: usize) -> usize {
    (cpus * (16 << 10)).max(256 << 10)
}

pub enum Drained {
    Completely,
    PoolFull,
    ReaderGone,
}

/// The capture thread's end of the pool.
pub struct BatchPool {
    /// The empty batches. They are used last in, first out, which keeps the same few in the CPU's
    /// cache.
    spare: Vec<RecordBatch>,
    /// How many more batches may be allocated.
    unallocated: usize,
    /// How many batches at the bottom of `spare` have stayed unused, and since which watermark.
    idle: (usize, u64),
    /// A partly filled batch that is kept for more records. A stall can then use all of the pool's
    /// bytes, and does not run out of batches that are nearly empty.
    open: Option<RecordBatch>,
    size: usize,
    /// Every record up to this time has been moved into a batch.
    pub watermark: u64,
    returned: Receiver<RecordBatch>,
    filled: Sender<RecordBatch>,
    backlogged: Arc<AtomicBool>,
}

/// The reading end of the pool. Its iteration ends when the [`BatchPool`] is dropped.
pub struct BatchReceiver {
    filled: Receiver<RecordBatch>,
    returned: Sender<RecordBatch>,
}

/// Creates both ends of a pool. `backlogged` is set while more than half of the batches are waiting
/// to be read.
pub fn pool(cpus: usize, backlogged: Arc<AtomicBool>) -> (BatchPool, BatchReceiver) {
    let (to_reader, from_capture) = bounded(MAX_BATCHES);
    let (to_capture, from_reader) = bounded(MAX_BATCHES);
    let pool = BatchPool {
        spare: Vec::new(),
        unallocated: MAX_BATCHES,
        idle: (0, 0),
        open: None,
        size: batch_size(cpus),
        watermark: 0,
        returned: from_reader,
        filled: to_reader,
        backlogged,
    };
    (pool, BatchReceiver { filled: from_capture, returned: to_capture })
}

impl BatchPool {
    /// Moves the records up to the time `until` into batches, and sends those to the reader.
    pub fn drain(&mut self, streams: &mut [&mut dyn RecordStream], until: u64) -> Drained {
        // The duration that filled one batch is the first guess for the next, which avoids a
        // search.
        const NO_GUESS: u64 = u64::MAX;
        let mut stride = NO_GUESS;
        loop {
            let Some(mut batch) = self.take() else { return Drained::PoolFull };
            let free_bytes = batch.free_bytes();
            let time = self.watermark..until.min(self.watermark.saturating_add(stride));
            self.watermark = batch.fill(streams, time.clone());
            let stuck = batch.free_bytes() == free_bytes && stride == NO_GUESS;
            let is_full =
                free_bytes - batch.free_bytes() >= self.size / 2 && self.watermark > time.start;
            stride = if is_full { self.watermark - time.start } else { NO_GUESS };
            if !self.send(batch) {
                return Drained::ReaderGone;
            }
            if self.watermark >= until || stuck {
                return Drained::Completely;
            }
        }
    }

    /// Works like [`Self::drain`], but waits for the reader whenever the pool is empty. Returns
    /// false if the reader is gone.
    pub fn drain_all(&mut self, streams: &mut [&mut dyn RecordStream], until: u64) -> bool {
        while self.watermark < until {
            match self.drain(streams, until) {
                Drained::Completely => {}
                Drained::PoolFull if self.wait(Duration::from_secs(1)) => {}
                Drained::PoolFull | Drained::ReaderGone => return false,
            }
        }
        true
    }

    fn take(&mut self) -> Option<RecordBatch> {
        self.spare.extend(self.returned.try_iter());
        self.free_idle();
        // Relaxed is enough: the flag is a hint that only shortens timeouts.
        self.backlogged
            .store(self.spare.len() + self.unallocated < MAX_BATCHES / 2, Ordering::Relaxed);
        let batch = self.open.take().or_else(|| self.spare.pop());
        self.idle.0 = self.idle.0.min(self.spare.len());
        batch.or_else(|| {
            self.unallocated = self.unallocated.checked_sub(1)?;
            Some(RecordBatch::with_capacity(self.size))
        })
    }

    fn free_idle(&mut self) {
        let (batches, since) = self.idle;
        if self.watermark.saturating_sub(since) >= MAX_IDLE {
            self.spare.drain(..batches);
            self.unallocated += batches;
            self.idle = (self.spare.len(), self.watermark);
        }
    }

    /// Waits up to `timeout` for a batch to come back. Returns false if the reader is gone.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        match self.returned.recv_timeout(timeout) {
            Ok(batch) => self.spare.push(batch),
            Err(error) => return error.is_timeout(),
        }
        true
    }

    /// Sends a batch, unless it is empty, or less than half full while the reader is behind.
    /// Returns false if the reader is gone.
    fn send(&mut self, batch: RecordBatch) -> bool {
        let is_behind = self.filled.len() > 1;
        if batch.free_bytes() == self.size || (is_behind && batch.free_bytes() > self.size / 2) {
            self.open = Some(batch);
            return true;
        }
        self.filled.send(batch).is_ok()
    }
}

impl Drop for BatchPool {
    fn drop(&mut self) {
        let _ = self.open.take().map(|batch| self.filled.send(batch));
    }
}

impl BatchReceiver {
    pub fn try_for_each<E>(
        self,
        mut read: impl FnMut(&RecordBatch) -> Result<(), E>,
    ) -> Result<(), E> {
        for mut batch in &self.filled {
            read(&batch)?;
            batch.clear();
            // This fails if the capture has ended, and then the batch is not needed any more.
            let _ = self.returned.send(batch);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::{Boundary, Queue};

    #[test]
    fn the_batches_of_a_stall_are_freed_and_can_be_allocated_again() {
        let (mut pool, batches) = pool(1, Arc::default());
        let take_all = |pool: &mut BatchPool| Vec::from_iter(std::iter::from_fn(|| pool.take()));
        take_all(&mut pool).into_iter().for_each(|batch| batches.returned.send(batch).unwrap());
        for _ in 0..30 {
            pool.watermark += MAX_IDLE / 10;
            batches.returned.send(pool.take().unwrap()).unwrap();
        }
        assert_eq!(pool.spare.len() + pool.returned.len(), 1);
        assert_eq!(take_all(&mut pool).len(), MAX_BATCHES);
    }

    #[test]
    fn a_stalled_reader_loses_nothing_of_many_short_time_ranges() {
        let (mut pool, batches) = pool(1, Arc::default());
        let times = Vec::from_iter(1..=100 * MAX_BATCHES as u64);
        for &ts in &times {
            let (mut queue, mut batch) = (Queue::default(), pool.take().unwrap());
            queue.push(&Boundary::new(0, ts));
            batch.fill(&mut [&mut queue], ts - 1..ts);
            assert!(pool.send(batch));
        }
        drop(pool);
        let mut read = Vec::new();
        let Ok(()) = batches.try_for_each(|batch| {
            read.extend(batch.records().map(|(_, ts, _)| ts));
            Ok::<_, std::convert::Infallible>(())
        });
        assert_eq!(read, times);
    }
}
