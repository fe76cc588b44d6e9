//! Drains the kernel's rings into packs from a fixed pool. Does not know what a record means.
//!
//! When the pool is empty nothing is drained: the rings then overflow in the kernel, which counts
//! what it drops, and neither the traced programs nor the recorder's memory notice.

mod pack;
mod pool;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
pub use pack::Pack;
pub use pool::{Packs, pool};

use crate::kernel::{Tap, clock};

/// How often the rings are drained if none asks for it sooner.
const POLL: Duration = Duration::from_millis(50);
/// A record is stamped before it is written. One that takes longer than this arrives late, and the
/// model moves it to the time that it has reached.
const SLACK: Duration = Duration::from_millis(1);

enum Drained {
    Completely,
    PoolFull,
    ReaderGone,
}

pub struct Capture {
    tap: Tap,
    pool: pool::Pool,
    flush_interval: u64,
    watermark: u64,
}

impl Capture {
    pub fn new(tap: Tap, pool: pool::Pool, flush_interval: Duration) -> Self {
        Self { tap, pool, flush_interval: clock::nanos(flush_interval), watermark: 0 }
    }

    /// Runs until `stop` is set and the tap is woken, or until nobody reads the packs any more.
    pub fn run(mut self, stop: &AtomicBool) -> Result<()> {
        let (mut last_tick, mut next_tick) = (0, 0);
        while !stop.load(Ordering::Relaxed) {
            self.tap.maintain()?;
            // Ticks do not pile up while the reader is stalled.
            if clock::now() >= next_tick && self.watermark >= last_tick {
                last_tick = self.tap.tick()?;
                next_tick = last_tick.saturating_add(self.flush_interval);
            }
            let drained = self.drain(clock::now() - clock::nanos(SLACK));
            self.tap.set_pool_full(matches!(drained, Drained::PoolFull));
            match drained {
                Drained::Completely if self.watermark < last_tick => self.tap.wait(SLACK)?,
                Drained::Completely => {
                    let to_tick = Duration::from_nanos(next_tick.saturating_sub(clock::now()));
                    self.tap.wait(POLL.min(to_tick))?;
                }
                Drained::PoolFull if self.pool.wait(POLL) => {}
                Drained::PoolFull | Drained::ReaderGone => return Ok(()),
            }
        }
        let end = self.tap.stop()?;
        while self.watermark < end {
            match self.drain(end) {
                Drained::Completely => {}
                Drained::PoolFull if self.pool.wait(POLL) => {}
                Drained::PoolFull | Drained::ReaderGone => break,
            }
        }
        // Handing back the rings and probes waits on the kernel, which the reader need not.
        drop(self.pool);
        Ok(())
    }

    fn drain(&mut self, until: u64) -> Drained {
        let mut sources = self.tap.sources();
        loop {
            let Some(mut pack) = self.pool.take() else { return Drained::PoolFull };
            let room = pack.room();
            self.watermark = pack.fill(&mut sources, self.watermark..until);
            let stuck = pack.room() == room;
            if !self.pool.send(pack) {
                return Drained::ReaderGone;
            }
            if self.watermark >= until || stuck {
                return Drained::Completely;
            }
        }
    }
}
