//! From the pool's blocks to the rows of one trace.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::block::expand;
use super::pool::Block;
use super::{Pending, Pool};
use crate::excerpt::{Catalog, Cut, Excerpt, introduce};
use crate::schema::{IdSet, Incident, Mark, Nanos, Referenced, Rows, clip_all};

/// All that an incident is made of. It needs nothing more of the recorder.
#[derive(Clone)]
pub struct Contents {
    pub time: Range<Nanos>,
    pub summary: Incident,
    /// The latest first.
    blocks: Vec<Arc<Block>>,
    /// What was open at the end.
    open: Rows,
}

impl Contents {
    /// The pool has had the rows of `cut`, up to `now`.
    pub fn gather(
        pool: &mut Pool,
        pending: Pending,
        cut: &Cut,
        now: Nanos,
        catalog: &Catalog,
    ) -> Result<Self> {
        pool.close_block(now)?;
        let start = pending.start.max(pool.start()).min(cut.ts);
        let mut open = cut.open.clone();
        introduce(&cut.living, Nanos::MAX, &mut open, catalog);
        open.clocks.extend(cut.clock.clone().filter(|_| start == cut.ts));
        Excerpt::default().complete(&mut open, Referenced::default(), catalog);
        let shortened = pool.crowded_out > pending.window_start;
        let summary = Incident { shortened, ..pending.summary };
        let blocks = pool.blocks_from(start).cloned().collect();
        Ok(Self { time: start..cut.ts, summary, blocks, open })
    }

    /// The memory of its blocks, which is about what it takes on disk.
    pub fn bytes(&self) -> u64 {
        self.blocks.iter().map(|block| block.bytes.len() as u64).sum()
    }

    /// Gives up each block as it has been dealt with.
    pub fn write(mut self, mut write: impl FnMut(&Rows) -> Result<()>) -> Result<()> {
        let first = self.blocks.last().map_or(self.time.start, |block| block.since);
        let mut excerpt = Excerpt::default();
        let mut add = |mut rows: Rows, since: Nanos| {
            let mut catalog = Catalog::default();
            catalog.note(&rows);
            // One that a block only repeats is new here if it is older than the first block.
            rows.mappings.retain(|mapping| mapping.ts >= since || mapping.ts < first);
            confine(&mut rows, &self.time);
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
        });
        let shortened = self.summary.shortened.then(|| Mark {
            ts: self.time.start,
            task_id: None,
            text: Mark::SHORTENED.into(),
            args: None,
        });
        write(&Rows { marks: shortened.into_iter().chain(triggers).collect(), ..Rows::default() })
    }
}

/// A call or a count that overhangs stays whole, since a piece of one means nothing.
fn confine(rows: &mut Rows, time: &Range<Nanos>) {
    clip_all(&mut rows.runs, time);
    clip_all(&mut rows.waits, time);
    clip_all(&mut rows.throttles, time);
    clip_all(&mut rows.titles, time);
    clip_all(&mut rows.gaps, time);
    let has = |ts| (time.start..=time.end).contains(&ts);
    rows.tasks.retain(|task| task.since <= time.end);
    rows.mappings.retain(|mapping| mapping.ts <= time.end);
    rows.forks.retain(|fork| has(fork.ts));
    rows.execs.retain(|exec| has(exec.ts));
    rows.exits.retain(|exit| has(exit.ts));
    rows.samples.retain(|sample| has(sample.ts));
    rows.marks.retain(|mark| has(mark.ts));
    rows.clocks.retain(|clock| has(clock.ts));
    rows.counters.retain(|counter| has(counter.ts + counter.dur));
    let mut kept = IdSet::default();
    rows.calls.retain(|call| {
        let touches = call.ts <= time.end && call.dur.is_none_or(|dur| call.ts + dur >= time.start);
        touches && kept.insert(call.call_id.0)
    });
    for call in &mut rows.calls {
        call.seen_dur = call.seen_dur.map(|dur| dur.min(time.end - call.ts));
    }
    rows.call_counters.retain(|counter| kept.contains(counter.call_id.0));
}
