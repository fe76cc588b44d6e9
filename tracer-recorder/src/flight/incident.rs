//! Turns the pool's blocks into the rows of one incident.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use tracer_format::block::expand;
use tracer_format::excerpt::{Catalog, Cut, Excerpt, define_tasks};
use tracer_format::schema::{Incident, Mark, Nanos, Referenced, Rows};

use super::pool::{Block, Pool};
use super::schedule::PendingIncident;

/// Everything that an incident is made of, so that another thread can write it.
#[derive(Clone)]
pub struct IncidentContents {
    pub time: Range<Nanos>,
    pub summary: Incident,
    /// The blocks, latest first.
    blocks: Vec<Arc<Block>>,
    /// The rows that were open at the end of the incident.
    open: Rows,
}

impl IncidentContents {
    /// Gathers an incident that ends at `cut`. The pool must already have the rows up to `now`.
    pub fn gather(
        pool: &mut Pool,
        pending: PendingIncident,
        cut: &Cut,
        now: Nanos,
        catalog: &Catalog,
    ) -> Result<Self> {
        pool.close_block(now)?;
        let start = pending.start.max(pool.start()).min(cut.ts);
        let mut open = cut.open.clone();
        define_tasks(&cut.live_tasks, Nanos::MAX, &mut open, catalog);
        if start == cut.ts {
            open.clocks.extend(cut.clock.clone());
        }
        Excerpt::default().complete(&mut open, Referenced::default(), catalog);
        let shortened = pool.evicted_until > pending.window_start;
        let summary = Incident { shortened, ..pending.summary };
        let blocks = pool.blocks_from(start).cloned().collect();
        Ok(Self { time: start..cut.ts, summary, blocks, open })
    }

    /// Returns the size of the blocks in memory, which is about what the incident takes on disk.
    pub fn bytes(&self) -> u64 {
        self.blocks.iter().map(|block| block.bytes.len() as u64).sum()
    }

    /// Passes the incident's rows to `write`, and releases each block once it is written.
    pub fn write(mut self, mut write: impl FnMut(&Rows) -> Result<()>) -> Result<()> {
        let first = self.blocks.last().map_or(self.time.start, |block| block.since);
        let mut excerpt = Excerpt::default();
        let mut add = |mut rows: Rows, since: Nanos| {
            let mut catalog = Catalog::default();
            catalog.add(&rows);
            // Blocks repeat the mappings that they need. A repeat is kept only if it predates the
            // first block.
            rows.mappings.retain(|mapping| mapping.ts >= since || mapping.ts < first);
            rows.confine(&self.time);
            excerpt.complete(&mut rows, Referenced::default(), &catalog);
            write(&rows)
        };
        while let Some(block) = self.blocks.pop() {
            add(expand(&block.bytes)?, block.since)?;
        }
        add(self.open, Nanos::MAX)?;

        let triggers = self.summary.triggers.iter().map(|trigger| Mark {
            ts: trigger.fired_at.clamp(self.time.start, self.time.end),
            task_id: trigger.task().filter(|&task| excerpt.has_task(task)),
            text: format!("{}{}", Mark::TRIGGER, trigger.rule).into(),
            args: None,
            text_args: None,
        });
        let shortened = self.summary.shortened.then(|| Mark {
            ts: self.time.start,
            task_id: None,
            text: Mark::SHORTENED.into(),
            args: None,
            text_args: None,
        });
        write(&Rows { marks: shortened.into_iter().chain(triggers).collect(), ..Rows::default() })
    }
}
