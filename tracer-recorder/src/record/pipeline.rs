//! The model's thread: it feeds batches of records to the model, and hands the rows to the outputs.

use anyhow::{Context, Result};
use tokio::sync::watch;

use super::outputs::{Output, Standing};
use crate::capture::BatchReceiver;
use crate::kernel::{clock, heap, proc};
use crate::model::{Model, Publish};
use crate::records::Record;
use tracer_format::excerpt::{Catalog, Cut};
use tracer_format::schema::{Clock, GapReason, Nanos, Rows};
use tracer_format::store::Cost;

/// Rows are handed over after this many records, while they are still in the CPU's cache.
const BATCH: u64 = 1024;

/// The counts of a recording so far.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The time up to which the trace is readable, once it has a manifest.
    pub complete_until: Option<Nanos>,
    pub threads: usize,
    pub records: u64,
    pub switches: u64,
    pub execs: u64,
    /// The count of forks, execs and exits.
    pub changes: u64,
    pub samples: u64,
    pub wait_stacks: u64,
    pub counts: u64,
    pub calls: u64,
    pub marks: u64,
    /// The calls that were shorter than `--min-duration`. They do not count as lost.
    pub short_calls: u64,
    pub lost: u64,
    /// The count of rows in `gaps`. Some gaps have no count of lost records.
    pub gaps: u64,
    pub bytes: u64,
    /// The number of the part that is being written.
    pub part: Option<u64>,
    /// The first part of this recording. Parts with lower numbers are from earlier recordings.
    pub first_part: u64,
    /// No part is being written, because the disk is full.
    pub is_disk_full: bool,
    pub flight: Option<FlightProgress>,
    /// The rows that were dropped from the stream because its reader was too slow.
    pub unstreamed: u64,
}

#[derive(Clone, Copy)]
pub struct FlightProgress {
    pub incidents: u64,
    pub memory: u64,
    /// How much of the window the pool holds.
    pub covers: Nanos,
}

impl Progress {
    fn count(&mut self, rows: &Rows) {
        let switches = rows.runs.iter().filter(|run| run.end_state.is_switch());
        self.switches += switches.count() as u64;
        self.execs += rows.execs.len() as u64;
        self.changes += (rows.forks.len() + rows.execs.len() + rows.exits.len()) as u64;
        self.samples += rows.samples.len() as u64;
        self.wait_stacks += rows.waits.iter().filter(|wait| wait.stack_id.is_some()).count() as u64;
        self.counts += rows.counters.len() as u64;
        self.calls += rows.calls.len() as u64;
        self.marks += rows.marks.len() as u64;
        for gap in &rows.gaps {
            match gap.reason {
                GapReason::Filtered => self.short_calls += gap.lost.unwrap_or(0) as u64 / 2,
                _ => self.gaps += 1,
            }
        }
    }

    pub fn cost(&self) -> Cost {
        let (cpu_dur, max_rss) = (clock::process_cpu(), proc::peak_memory() as i64);
        Cost { cpu_dur, max_rss, records: self.records, lost: self.lost }
    }
}

pub struct Pipeline {
    model: Model,
    outputs: Vec<Box<dyn Output>>,
    /// The tasks, stacks and mappings that rows can name. It stays empty unless an output cuts
    /// excerpts.
    catalog: Catalog,
    needs_catalog: bool,
    /// Asks the capture loop for a cut at the given time.
    cut_at: Box<dyn Fn(u64) + Send>,
    /// The time of the cut that has been asked for.
    asked: Option<Nanos>,
    /// The time of the cut that is under way. Rows stay in the model until it ends.
    cutting: Option<Nanos>,
    clock: Option<Clock>,
    pub progress: Progress,
}

impl Pipeline {
    pub fn new(
        model: Model,
        outputs: Vec<Box<dyn Output>>,
        needs_catalog: bool,
        cut_at: Box<dyn Fn(u64) + Send>,
    ) -> Self {
        let (catalog, asked, cutting, clock, progress) = Default::default();
        Self { model, outputs, catalog, needs_catalog, cut_at, asked, cutting, clock, progress }
    }

    /// Runs until the batches end. Returns the end time of the trace, or `None` if the trace did
    /// not end first.
    pub fn run(
        &mut self,
        batches: BatchReceiver,
        watchers: &watch::Sender<Progress>,
    ) -> Result<Option<Nanos>> {
        let mut end = None;
        batches.try_for_each(|batch| {
            for (cpu, ts, bytes) in batch.records() {
                let record =
                    Record::decode(bytes).context("a record is malformed; this is a bug")?;
                self.progress.records += 1;
                match self.model.feed(cpu, ts, record) {
                    Some(Publish::Finished(ts)) => end = Some(ts),
                    Some(publish) => self.publish(publish)?,
                    None if self.progress.records.is_multiple_of(BATCH) => self.hand_over()?,
                    None => {}
                }
            }
            self.hand_over()?;
            self.ask_for_cut();
            self.report();
            // Receivers are woken only by a flush or an empty scope. The rest can wait for the
            // status line's timer.
            watchers.send_if_modified(|seen| {
                let flushed = seen.complete_until != self.progress.complete_until;
                *seen = self.progress;
                flushed || self.progress.threads == 0
            });
            anyhow::Ok(())
        })?;
        Ok(end)
    }

    fn publish(&mut self, publish: Publish) -> Result<()> {
        self.hand_over()?;
        match publish {
            Publish::Until(_) | Publish::Pulse(_) => {
                self.outputs
                    .iter_mut()
                    .try_for_each(|it| it.pulse(&mut self.model, &self.catalog))?;
                if let Publish::Until(ts) = publish {
                    (self.outputs.iter_mut())
                        .try_for_each(|it| it.note_open(&mut self.model, &self.catalog))?;
                    let standing = self.standing();
                    self.outputs.iter_mut().try_for_each(|output| output.flush(ts, &standing))?;
                    self.progress.complete_until = Some(ts);
                    heap::trim();
                }
            }
            Publish::CutBegins(ts) => self.cutting = Some(ts),
            Publish::CutEnds => self.cut().map(|()| heap::trim())?,
            Publish::Snapshot(ts) => self.outputs.iter_mut().for_each(|output| output.snapshot(ts)),
            Publish::Stopping => {
                self.outputs.iter_mut().for_each(|it| it.stopping(&mut self.model, &self.catalog));
            }
            Publish::Finished(_) => {}
        }
        Ok(())
    }

    /// Passes the model's rows to every output, unless a cut is under way.
    fn hand_over(&mut self) -> Result<()> {
        let now = self.model.now();
        let Some(rows) = self.model.rows().filter(|_| self.cutting.is_none()) else {
            return Ok(());
        };
        self.progress.count(rows);
        self.clock = rows.clocks.last().cloned().or(self.clock.take());
        if self.needs_catalog {
            self.catalog.note(rows);
        }
        self.outputs.iter_mut().try_for_each(|output| output.take(rows, now, &self.catalog))?;
        rows.clear();

        if self.catalog.has_many_tasks() {
            self.catalog.keep_tasks(&self.model.referenced());
        }
        if self.catalog.has_many_stacks() {
            self.model.forget_stacks();
            self.catalog.keep_stacks(&self.model.referenced());
        }
        Ok(())
    }

    fn ask_for_cut(&mut self) {
        let due = self.outputs.iter().filter_map(|output| output.due()).min();
        if let Some(due) = due.filter(|&due| self.asked.is_none_or(|asked| due < asked)) {
            (self.cut_at)(due.max(0) as u64);
            self.asked = Some(due);
        }
    }

    fn cut(&mut self) -> Result<()> {
        let Some(ts) = self.cutting.take() else { return Ok(()) };
        self.asked = None;
        let (open, living) = (self.model.open_rows(), self.model.living());
        let held = self.model.rows().map(std::mem::take).unwrap_or_default();
        self.progress.count(&held);
        self.catalog.note(&held);
        let cut = Cut { ts, clock: self.clock.clone(), held, open, living };
        let (now, standing) = (self.model.now(), self.standing());
        self.outputs
            .iter_mut()
            .try_for_each(|output| output.cut(&cut, now, &self.catalog, &standing))
    }

    fn report(&mut self) {
        let progress = &mut self.progress;
        (progress.threads, progress.lost) = (self.model.threads_in_scope(), self.model.lost());
        progress.bytes = 0;
        self.outputs.iter_mut().for_each(|output| output.report(progress));
    }

    fn standing(&mut self) -> Standing {
        self.progress.lost = self.model.lost();
        Standing {
            cost: self.progress.cost(),
            classes: self.model.classes(),
            last_id: self.model.last_id(),
        }
    }

    /// Completes every output. Returns the recorder's cost, as the manifest has it.
    pub fn finish(&mut self, ts: Nanos) -> Result<Cost> {
        let (end, standing) =
            (Cut { ts, living: self.model.living(), ..Cut::default() }, self.standing());
        self.outputs
            .iter_mut()
            .try_for_each(|output| output.finish(&end, &self.catalog, &standing))?;
        self.report();
        Ok(standing.cost)
    }

    pub fn fail(mut self, cause: &str) {
        self.outputs.iter_mut().for_each(|output| output.fail(cause));
    }

    pub fn discard(self) {
        self.outputs.into_iter().for_each(Output::discard);
    }
}
