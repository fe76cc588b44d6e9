//! A fixed number of packs that go round between the capturing thread and the one that reads them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::RecordBatch;
use crate::records::RecordStream;

/// With [`batch_size`], 16 MiB on most hosts. Each is made when it is needed.
const MAX_BATCHES: usize = 64;
/// Packs that were spare for this many nanoseconds are freed, or the pool would keep for ever the
/// memory of its longest stall.
const MAX_IDLE: u64 = 5_000_000_000;

fn batch_size(cpus: usize) -> usize {
    (cpus * (16 << 10)).max(256 << 10)
}

pub enum Drained {
    Completely,
    PoolFull,
    ReaderGone,
}

pub struct BatchPool {
    /// Used last in, first out, which keeps the same few warm.
    spare: Vec<RecordBatch>,
    /// How many more may be made.
    unmade: usize,
    /// So many at the bottom of `spare` have not been used since that watermark.
    idle: (usize, u64),
    /// One that is kept back for more, so that a stall uses up the pool's bytes, not just its packs.
    open: Option<RecordBatch>,
    size: usize,
    /// Every record up to this time is in a pack.
    pub watermark: u64,
    returned: Receiver<RecordBatch>,
    filled: Sender<RecordBatch>,
    crowded: Arc<AtomicBool>,
}

/// The reading end. It ends when the capture does.
pub struct BatchReceiver {
    filled: Receiver<RecordBatch>,
    returned: Sender<RecordBatch>,
}

/// `crowded` is set while half of the packs are waiting to be read.
pub fn pool(cpus: usize, crowded: Arc<AtomicBool>) -> (BatchPool, BatchReceiver) {
    let (to_reader, from_capture) = bounded(MAX_BATCHES);
    let (to_capture, from_reader) = bounded(MAX_BATCHES);
    let pool = BatchPool {
        spare: Vec::new(),
        unmade: MAX_BATCHES,
        idle: (0, 0),
        open: None,
        size: batch_size(cpus),
        watermark: 0,
        returned: from_reader,
        filled: to_reader,
        crowded,
    };
    (pool, BatchReceiver { filled: from_capture, returned: to_capture })
}

impl BatchPool {
    /// Moves the records up to that time into packs, and sends those on.
    pub fn drain(&mut self, sources: &mut [&mut dyn RecordStream], until: u64) -> Drained {
        // What filled one pack is the first guess for the next, which spares a search.
        let mut stride = u64::MAX;
        loop {
            let Some(mut batch) = self.take() else { return Drained::PoolFull };
            let room = batch.room();
            let time = self.watermark..until.min(self.watermark.saturating_add(stride));
            self.watermark = batch.fill(sources, time.clone());
            let stuck = batch.room() == room && stride == u64::MAX;
            let is_full = room - batch.room() >= self.size / 2 && self.watermark > time.start;
            stride = if is_full { self.watermark - time.start } else { u64::MAX };
            if !self.send(batch) {
                return Drained::ReaderGone;
            }
            if self.watermark >= until || stuck {
                return Drained::Completely;
            }
        }
    }

    /// The same, however long the reader takes. False if it is gone.
    pub fn drain_all(&mut self, sources: &mut [&mut dyn RecordStream], until: u64) -> bool {
        while self.watermark < until {
            match self.drain(sources, until) {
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
        self.crowded.store(self.spare.len() + self.unmade < MAX_BATCHES / 2, Ordering::Relaxed);
        let batch = self.open.take().or_else(|| self.spare.pop());
        self.idle.0 = self.idle.0.min(self.spare.len());
        batch.or_else(|| {
            self.unmade = self.unmade.checked_sub(1)?;
            Some(RecordBatch::with_capacity(self.size))
        })
    }

    fn free_idle(&mut self) {
        let (batches, since) = self.idle;
        if self.watermark.saturating_sub(since) >= MAX_IDLE {
            self.spare.drain(..batches);
            self.unmade += batches;
            self.idle = (self.spare.len(), self.watermark);
        }
    }

    /// Waits for a pack to come back, for a while. False if the reader is gone.
    pub fn wait(&mut self, patience: Duration) -> bool {
        match self.returned.recv_timeout(patience) {
            Ok(batch) => self.spare.push(batch),
            Err(error) => return error.is_timeout(),
        }
        true
    }

    /// False if the reader is gone.
    fn send(&mut self, batch: RecordBatch) -> bool {
        let is_behind = self.filled.len() > 1;
        if batch.room() == self.size || (is_behind && batch.room() > self.size / 2) {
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
            // The capture may be over, and then nobody needs it back.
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
    fn the_packs_of_a_stall_are_freed_and_can_be_had_again() {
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
    fn a_stalled_reader_loses_nothing_of_many_small_stretches() {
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
