//! A fixed number of packs that go round between the capturing thread and the one that reads them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::Pack;
use crate::records::Source;

/// With [`pack_size`], 16 MiB on most hosts. Each is made when it is needed.
const PACKS: usize = 64;
/// Packs that were spare for this many nanoseconds are freed, or the pool would keep for ever the
/// memory of its longest stall.
const MAX_IDLE: u64 = 5_000_000_000;

fn pack_size(cpus: usize) -> usize {
    (cpus * (16 << 10)).max(256 << 10)
}

pub enum Drained {
    Completely,
    PoolFull,
    ReaderGone,
}

pub struct Pool {
    /// Used last in, first out, which keeps the same few warm.
    spare: Vec<Pack>,
    /// How many more may be made.
    unmade: usize,
    /// So many at the bottom of `spare` have not been used since that watermark.
    idle: (usize, u64),
    /// One that is kept back for more, so that a stall uses up the pool's bytes, not just its packs.
    open: Option<Pack>,
    size: usize,
    /// Every record up to this time is in a pack.
    pub watermark: u64,
    returned: Receiver<Pack>,
    filled: Sender<Pack>,
    crowded: Arc<AtomicBool>,
}

/// The reading end. It ends when the capture does.
pub struct Packs {
    filled: Receiver<Pack>,
    returned: Sender<Pack>,
}

/// `crowded` is set while half of the packs are waiting to be read.
pub fn pool(cpus: usize, crowded: Arc<AtomicBool>) -> (Pool, Packs) {
    let (to_reader, from_capture) = bounded(PACKS);
    let (to_capture, from_reader) = bounded(PACKS);
    let pool = Pool {
        spare: Vec::new(),
        unmade: PACKS,
        idle: (0, 0),
        open: None,
        size: pack_size(cpus),
        watermark: 0,
        returned: from_reader,
        filled: to_reader,
        crowded,
    };
    (pool, Packs { filled: from_capture, returned: to_capture })
}

impl Pool {
    /// Moves the records up to that time into packs, and sends those on.
    pub fn drain(&mut self, sources: &mut [&mut dyn Source], until: u64) -> Drained {
        // What filled one pack is the first guess for the next, which spares a search.
        let mut stride = u64::MAX;
        loop {
            let Some(mut pack) = self.take() else { return Drained::PoolFull };
            let room = pack.room();
            let time = self.watermark..until.min(self.watermark.saturating_add(stride));
            self.watermark = pack.fill(sources, time.clone());
            let stuck = pack.room() == room && stride == u64::MAX;
            let is_full = room - pack.room() >= self.size / 2 && self.watermark > time.start;
            stride = if is_full { self.watermark - time.start } else { u64::MAX };
            if !self.send(pack) {
                return Drained::ReaderGone;
            }
            if self.watermark >= until || stuck {
                return Drained::Completely;
            }
        }
    }

    /// The same, however long the reader takes. False if it is gone.
    pub fn drain_all(&mut self, sources: &mut [&mut dyn Source], until: u64) -> bool {
        while self.watermark < until {
            match self.drain(sources, until) {
                Drained::Completely => {}
                Drained::PoolFull if self.wait(Duration::from_secs(1)) => {}
                Drained::PoolFull | Drained::ReaderGone => return false,
            }
        }
        true
    }

    fn take(&mut self) -> Option<Pack> {
        self.spare.extend(self.returned.try_iter());
        self.free_idle();
        self.crowded.store(self.spare.len() + self.unmade < PACKS / 2, Ordering::Relaxed);
        let pack = self.open.take().or_else(|| self.spare.pop());
        self.idle.0 = self.idle.0.min(self.spare.len());
        pack.or_else(|| {
            self.unmade = self.unmade.checked_sub(1)?;
            Some(Pack::with_capacity(self.size))
        })
    }

    fn free_idle(&mut self) {
        let (packs, since) = self.idle;
        if self.watermark.saturating_sub(since) >= MAX_IDLE {
            self.spare.drain(..packs);
            self.unmade += packs;
            self.idle = (self.spare.len(), self.watermark);
        }
    }

    /// Waits for a pack to come back, for a while. False if the reader is gone.
    pub fn wait(&mut self, patience: Duration) -> bool {
        match self.returned.recv_timeout(patience) {
            Ok(pack) => self.spare.push(pack),
            Err(error) => return error.is_timeout(),
        }
        true
    }

    /// False if the reader is gone.
    fn send(&mut self, pack: Pack) -> bool {
        let is_behind = self.filled.len() > 1;
        if pack.room() == self.size || (is_behind && pack.room() > self.size / 2) {
            self.open = Some(pack);
            return true;
        }
        self.filled.send(pack).is_ok()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let _ = self.open.take().map(|pack| self.filled.send(pack));
    }
}

impl Packs {
    pub fn try_for_each<E>(self, mut read: impl FnMut(&Pack) -> Result<(), E>) -> Result<(), E> {
        for mut pack in &self.filled {
            read(&pack)?;
            pack.clear();
            // The capture may be over, and then nobody needs it back.
            let _ = self.returned.send(pack);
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
        let (mut pool, packs) = pool(1, Arc::default());
        let take_all = |pool: &mut Pool| Vec::from_iter(std::iter::from_fn(|| pool.take()));
        take_all(&mut pool).into_iter().for_each(|pack| packs.returned.send(pack).unwrap());
        for _ in 0..30 {
            pool.watermark += MAX_IDLE / 10;
            packs.returned.send(pool.take().unwrap()).unwrap();
        }
        assert_eq!(pool.spare.len() + pool.returned.len(), 1);
        assert_eq!(take_all(&mut pool).len(), PACKS);
    }

    #[test]
    fn a_stalled_reader_loses_nothing_of_many_small_stretches() {
        let (mut pool, packs) = pool(1, Arc::default());
        let times = Vec::from_iter(1..=100 * PACKS as u64);
        for &ts in &times {
            let (mut queue, mut pack) = (Queue::default(), pool.take().unwrap());
            queue.push(&Boundary::new(0, ts));
            pack.fill(&mut [&mut queue], ts - 1..ts);
            assert!(pool.send(pack));
        }
        drop(pool);
        let mut read = Vec::new();
        let Ok(()) = packs.try_for_each(|pack| {
            read.extend(pack.records().map(|(_, ts, _)| ts));
            Ok::<_, std::convert::Infallible>(())
        });
        assert_eq!(read, times);
    }
}
