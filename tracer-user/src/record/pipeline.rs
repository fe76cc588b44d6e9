//! The thread that turns packs into a trace: order, model, store.

use anyhow::{Context, Result};
use tokio::sync::watch;

use crate::capture::Packs;
use crate::kernel::{clock, proc};
use crate::model::{Model, Publish};
use crate::order;
use crate::records::Record;
use crate::schema::{GapReason, Nanos, State};
use crate::store::{Cost, Writer};

#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The manifest exists.
    pub live: bool,
    pub threads: usize,
    pub records: u64,
    pub switches: u64,
    pub execs: u64,
    pub samples: u64,
    pub calls: u64,
    pub marks: u64,
    /// Calls that were too short to be kept, which is no loss.
    pub short_calls: u64,
    pub lost: u64,
    /// Rows of `gaps`, some of which have no count.
    pub gaps: u64,
    pub bytes: u64,
}

pub struct Pipeline {
    pub model: Model,
    pub writer: Writer,
    pub progress: Progress,
}

impl Pipeline {
    /// Returns when the trace ends, or `None` if the packs stopped coming before it did.
    pub fn run(
        &mut self,
        packs: Packs,
        watchers: &watch::Sender<Progress>,
    ) -> Result<Option<Nanos>> {
        let mut end = None;
        packs.try_for_each(|pack| {
            let mut feed = |cpu, ts, bytes| {
                let record =
                    Record::decode(bytes).context("a record is malformed; this is a bug")?;
                self.progress.records += 1;
                match self.model.feed(cpu, ts, record) {
                    Some(Publish::Until(ts)) => self.flush(ts)?,
                    Some(Publish::Finished(ts)) => end = Some(ts),
                    None => {}
                }
                anyhow::Ok(())
            };
            pack.stretches().try_for_each(|streams| order::merge(streams, &mut feed))?;
            self.store()?;
            // Most changes can wait for the status line's timer.
            watchers.send_if_modified(|seen| {
                let urgent = seen.live != self.progress.live || self.progress.threads == 0;
                *seen = self.progress;
                urgent
            });
            anyhow::Ok(())
        })?;
        Ok(end)
    }

    pub fn cost(&self) -> Cost {
        Cost {
            cpu_dur: clock::process_cpu(),
            max_rss: proc::peak_memory() as i64,
            records: self.progress.records,
            lost: self.progress.lost,
        }
    }

    fn flush(&mut self, ts: Nanos) -> Result<()> {
        self.store()?;
        self.writer.flush(ts, &self.cost())?;
        self.progress.live = true;
        Ok(())
    }

    fn store(&mut self) -> Result<()> {
        let progress = &mut self.progress;
        (progress.threads, progress.lost) = (self.model.threads_in_scope(), self.model.lost());
        let Some(rows) = self.model.rows() else { return Ok(()) };
        let switches = rows
            .runs
            .iter()
            .filter(|run| !matches!(run.end_state, State::Running | State::Unknown));
        progress.switches += switches.count() as u64;
        progress.execs += rows.execs.len() as u64;
        progress.samples += rows.samples.len() as u64;
        progress.calls += rows.calls.len() as u64;
        progress.marks += rows.marks.len() as u64;
        for gap in &rows.gaps {
            match gap.reason {
                GapReason::Filtered => progress.short_calls += gap.lost.unwrap_or(0) as u64 / 2,
                _ => progress.gaps += 1,
            }
        }
        self.writer.append(rows)?;
        progress.bytes = self.writer.bytes();
        Ok(())
    }
}
