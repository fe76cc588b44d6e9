//! The model's thread: it feeds batches of records to the model, and hands the rows to the outputs.

use anyhow::{Context, Result};
use tokio::sync::watch;
use tracer_format::excerpt::{Catalog, Cut};
use tracer_format::schema::{Clock, Nanos};
use tracer_format::store::Cost;

use super::outputs::{Output, RecordingTotals};
use super::progress::Progress;
use crate::capture::BatchReceiver;
use crate::kernel::heap;
use crate::model::{Model, Publish};
use crate::records::Record;

/// Rows are handed over after this many records, while they are still in the CPU's cache.
const HAND_OVER_RECORDS: u64 = 1024;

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
                    None if self.progress.records.is_multiple_of(HAND_OVER_RECORDS) => {
                        self.hand_over()?
                    }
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
            Publish::Until(_) | Publish::Heartbeat(_) => {
                self.outputs
                    .iter_mut()
                    .try_for_each(|it| it.heartbeat(&mut self.model, &self.catalog))?;
                if let Publish::Until(ts) = publish {
                    (self.outputs.iter_mut())
                        .try_for_each(|it| it.note_open(&mut self.model, &self.catalog))?;
                    let totals = self.totals();
                    self.outputs.iter_mut().try_for_each(|output| output.flush(ts, &totals))?;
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
            self.catalog.add(rows);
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

    /// Asks for a cut at the earliest time that an output wants one, unless an earlier cut is
    /// coming.
    fn ask_for_cut(&mut self) {
        let due = self.outputs.iter().filter_map(|output| output.due()).min();
        if let Some(due) = due.filter(|&due| self.asked.is_none_or(|asked| due < asked)) {
            (self.cut_at)(due.max(0) as u64);
            self.asked = Some(due);
        }
    }

    /// Ends a cut: gives every output the rows made during it, and what was open when it began.
    fn cut(&mut self) -> Result<()> {
        let Some(ts) = self.cutting.take() else { return Ok(()) };
        self.asked = None;
        let open = self.model.open_rows();
        let live_tasks = self.model.live_tasks();
        let buffered = self.model.rows().map(std::mem::take).unwrap_or_default();
        self.progress.count(&buffered);
        self.catalog.add(&buffered);
        let cut = Cut { ts, clock: self.clock.clone(), buffered, open, live_tasks };
        let now = self.model.now();
        let totals = self.totals();
        self.outputs.iter_mut().try_for_each(|output| output.cut(&cut, now, &self.catalog, &totals))
    }

    fn report(&mut self) {
        let progress = &mut self.progress;
        (progress.threads, progress.lost) = (self.model.threads_in_scope(), self.model.lost());
        progress.bytes = 0;
        self.outputs.iter_mut().for_each(|output| output.report(progress));
    }

    fn totals(&mut self) -> RecordingTotals {
        self.progress.lost = self.model.lost();
        RecordingTotals {
            cost: self.progress.cost(),
            classes: self.model.classes(),
            last_id: self.model.last_id(),
        }
    }

    /// Completes every output. Returns the recorder's cost, as the manifest has it.
    pub fn finish(&mut self, ts: Nanos) -> Result<Cost> {
        let end = Cut { ts, live_tasks: self.model.live_tasks(), ..Cut::default() };
        let totals = self.totals();
        self.outputs
            .iter_mut()
            .try_for_each(|output| output.finish(&end, &self.catalog, &totals))?;
        self.report();
        Ok(totals.cost)
    }

    pub fn fail(mut self, cause: &str) {
        self.outputs.iter_mut().for_each(|output| output.fail(cause));
    }

    pub fn discard(self) {
        self.outputs.into_iter().for_each(Output::discard);
    }
}
