//! Holds the latest rows in compressed, self-contained blocks, within a fixed amount of memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use tracer_format::block::Staging;
use tracer_format::excerpt::{Catalog, Excerpt, define_tasks};
use tracer_format::schema::{Nanos, Referenced, Rows};

/// A block is closed when its rows take this much before they are compressed.
const BLOCK_BYTES: usize = 2 << 20;
/// A block is also closed when it covers one such share of the window, and at least
/// `MIN_BLOCK_DUR`.
const BLOCKS_IN_WINDOW: Nanos = 32;
const MIN_BLOCK_DUR: Nanos = 500_000_000;

/// The rows that were made from `since` on, and so every row that ended in that time.
pub struct Block {
    pub since: Nanos,
    until: Nanos,
    pub bytes: Box<[u8]>,
    /// The pool's `total_bytes`, from which the block subtracts itself when it is dropped.
    pool_bytes: Arc<AtomicUsize>,
}

impl Drop for Block {
    fn drop(&mut self) {
        self.pool_bytes.fetch_sub(self.bytes.len(), Relaxed);
    }
}

pub struct Pool {
    max_bytes: usize,
    block_dur: Nanos,
    blocks: VecDeque<Arc<Block>>,
    /// The size of `blocks`.
    own_bytes: usize,
    /// The size of all live blocks, including those that only an incident being written still
    /// holds. `Relaxed` is enough: the count guards no other memory, and a stale value only evicts
    /// a block early.
    total_bytes: Arc<AtomicUsize>,
    /// The rows of the block that is being filled, which began at `since`.
    staging: Staging,
    excerpt: Excerpt,
    since: Nanos,
    /// Rows up to this time were evicted for lack of memory rather than for their age.
    pub evicted_until: Nanos,
}

impl Pool {
    pub fn new(start: Nanos, window: Nanos, max_bytes: usize) -> Self {
        Self {
            max_bytes,
            block_dur: MIN_BLOCK_DUR.max(window / BLOCKS_IN_WINDOW),
            blocks: VecDeque::new(),
            own_bytes: 0,
            total_bytes: Arc::default(),
            staging: Staging::default(),
            excerpt: Excerpt::default(),
            since: start,
            evicted_until: Nanos::MIN,
        }
    }

    /// Adds `rows`, which are all that were made up to `now`.
    pub fn add(&mut self, rows: &Rows, now: Nanos, catalog: &Catalog) -> Result<()> {
        let mut rows = rows.clone();
        // Ended processes are defined here. Live ones are added to an incident at its end.
        let dead = rows.exits.iter().filter(|exit| exit.process_exit).map(|exit| exit.task_id);
        define_tasks(&Vec::from_iter(dead), self.since, &mut rows, catalog);
        self.excerpt.complete(&mut rows, Referenced::default(), catalog);
        rows.write_to(&mut self.staging)?;
        if self.staging.bytes() >= BLOCK_BYTES.min(self.max_bytes / 2)
            || now - self.since >= self.block_dur
        {
            self.close_block(now)?;
        }
        Ok(())
    }

    pub(super) fn close_block(&mut self, until: Nanos) -> Result<()> {
        let bytes = std::mem::take(&mut self.staging).compress()?;
        // An eighth of the memory stays free, for new blocks while an incident still holds the
        // oldest.
        while (self.own_bytes + bytes.len() > self.max_bytes - self.max_bytes / 8
            || self.total_bytes.load(Relaxed) + bytes.len() > self.max_bytes)
            && let Some(oldest) = self.blocks.pop_front()
        {
            self.own_bytes -= oldest.bytes.len();
            if oldest.until > oldest.since {
                self.evicted_until = oldest.until;
            }
        }
        self.own_bytes += bytes.len();
        self.total_bytes.fetch_add(bytes.len(), Relaxed);
        let since = std::mem::replace(&mut self.since, until);
        let pool_bytes = self.total_bytes.clone();
        self.blocks.push_back(Arc::new(Block { since, until, bytes, pool_bytes }));
        self.excerpt = Excerpt::default();
        Ok(())
    }

    pub fn forget_before(&mut self, ts: Nanos) {
        while let Some(old) = self.blocks.pop_front_if(|block| block.until < ts) {
            self.own_bytes -= old.bytes.len();
        }
    }

    /// Returns the time from which the pool has every row.
    pub fn start(&self) -> Nanos {
        self.blocks.front().map_or(self.since, |block| block.since)
    }

    pub fn bytes(&self) -> usize {
        self.total_bytes.load(Relaxed)
    }

    /// Returns whether the rows from `ts` on will soon be evicted for lack of memory.
    pub fn will_evict_soon(&self, ts: Nanos) -> bool {
        self.blocks_from(ts).map(|block| block.bytes.len()).sum::<usize>() > self.max_bytes / 2
    }

    /// Returns the blocks that have rows from `ts` on, latest first.
    pub(super) fn blocks_from(&self, ts: Nanos) -> impl Iterator<Item = &Arc<Block>> {
        self.blocks.iter().rev().take_while(move |block| block.until >= ts)
    }
}
