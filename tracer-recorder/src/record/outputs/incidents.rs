//! The output for `--flight`: it fills the flight recorder's pool, fires triggers, and has
//! incidents written on another thread.

use std::thread::JoinHandle;

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;
use tracer_format::excerpt::{Catalog, Cut};
use tracer_format::schema::{Nanos, Rows};

use super::incident_writer::{IncidentWriter, Written};
use super::output::{Output, RecordingTotals, nanos};
use crate::flight::{Hangs, IncidentContents, OpenQuery, Pool, Rules, Schedule};
use crate::model::Model;
use crate::record::options::FlightOptions;
use crate::record::progress::{FlightProgress, Progress};
use crate::record::threads::{join, spawn};

/// The pool keeps this much more than the window, for a hang as long as the window that is noticed
/// late.
const MARGIN: Nanos = 1_500_000_000;

pub struct Incidents {
    window: Nanos,
    pool: Pool,
    rules: Rules,
    schedule: Schedule,
    now: Nanos,
    hangs: Hangs,
    /// The writer, or `None` while the thread in `writing` has it.
    writer: Option<IncidentWriter>,
    writing: Option<JoinHandle<Result<IncidentWriter>>>,
    written: watch::Receiver<Written>,
}

impl Incidents {
    pub fn new(
        options: &FlightOptions,
        rules: Rules,
        start: Nanos,
        writer: IncidentWriter,
    ) -> (Self, watch::Receiver<Written>) {
        let now = start;
        let window = nanos(options.window);
        let watched = writer.written.subscribe();
        let this = Self {
            window,
            pool: Pool::new(now, window, options.memory as usize),
            rules,
            schedule: Schedule::new(window),
            now,
            hangs: Hangs::new(now, window),
            writer: Some(writer),
            written: watched.clone(),
            writing: None,
        };
        (this, watched)
    }

    fn poll_hangs(&mut self, model: &mut Model, catalog: &Catalog, last: bool) {
        let fired = self.hangs.poll((model.now(), last), &self.rules, catalog, |open| match open {
            OpenQuery::Begun(time) => model.stuck_since(time),
            OpenQuery::Found(time) => model.found_waiting(time),
        });
        fired.into_iter().for_each(|trigger| self.schedule.fire(trigger));
    }

    fn await_writer(&mut self) -> Result<()> {
        if let Some(thread) = self.writing.take() {
            self.writer = Some(join(thread).flatten()?);
        }
        Ok(())
    }

    fn end_incident(
        &mut self,
        cut: &Cut,
        catalog: &Catalog,
        totals: RecordingTotals,
    ) -> Result<()> {
        let Some(pending) = self.schedule.end(cut.ts) else { return Ok(()) };
        let mut writer =
            self.writer.take().context("an incident is being written; this is a bug")?;
        let snapshot = pending.snapshot;
        let contents = IncidentContents::gather(&mut self.pool, pending, cut, self.now, catalog)?;
        // The thread drops the raised priority that it inherits, so as not to outrank the traced
        // programs.
        let write = move || writer.write(contents, &totals, snapshot).map(|()| writer);
        self.writing = Some(spawn("tracer-incident", -10, write)?);
        Ok(())
    }
}

impl Output for Incidents {
    fn take(&mut self, rows: &Rows, now: Nanos, catalog: &Catalog) -> Result<()> {
        if self.writing.as_ref().is_some_and(JoinHandle::is_finished) {
            self.await_writer()?;
        }
        self.now = now;
        self.rules.check(rows, catalog, |trigger| {
            if !self.hangs.is_repeat(&trigger) {
                self.hangs.has_fired = true;
                self.schedule.fire(trigger);
            }
        });
        self.hangs.note(rows, &self.rules);
        let needed = self.schedule.pending.as_ref().map_or(now, |pending| pending.start);
        self.pool.forget_before(needed.min(now - self.window - MARGIN));
        self.pool.add(rows, now, catalog)?;
        if let Some(pending) =
            self.schedule.pending.as_mut().filter(|it| self.pool.will_evict_soon(it.cause))
        {
            pending.due = pending.due.min(now);
        }
        Ok(())
    }

    fn heartbeat(&mut self, model: &mut Model, catalog: &Catalog) -> Result<()> {
        self.poll_hangs(model, catalog, false);
        Ok(())
    }

    fn stopping(&mut self, model: &mut Model, catalog: &Catalog) {
        self.poll_hangs(model, catalog, true);
    }

    fn snapshot(&mut self, ts: Nanos) {
        self.schedule.snapshot(ts);
    }

    /// Only one incident is written at a time. Meanwhile the next one gathers the triggers that
    /// fire.
    fn due(&self) -> Option<Nanos> {
        if self.writing.is_some() {
            return None;
        }
        self.schedule.pending.as_ref().map(|pending| pending.due)
    }

    fn cut(
        &mut self,
        cut: &Cut,
        now: Nanos,
        catalog: &Catalog,
        totals: &RecordingTotals,
    ) -> Result<()> {
        self.take(&cut.buffered, now, catalog)?;
        if self.due().is_some_and(|due| due <= cut.ts) {
            self.end_incident(cut, catalog, *totals)?;
        }
        Ok(())
    }

    fn finish(&mut self, end: &Cut, catalog: &Catalog, totals: &RecordingTotals) -> Result<()> {
        self.await_writer()?;
        self.end_incident(end, catalog, *totals)?;
        self.await_writer()?;
        // A lost incident is normally reported by the next one, but no more will follow.
        let lost = self.writer.as_ref().map_or(0, |writer| writer.lost);
        ensure!(lost == 0, "the disk had no room for the last of the incidents ({lost} lost)");
        Ok(())
    }

    fn fail(&mut self, _: &str) {
        let _ = self.await_writer();
    }

    fn report(&mut self, progress: &mut Progress) {
        let written = *self.written.borrow();
        progress.bytes += written.bytes;
        progress.flight = Some(FlightProgress {
            incidents: written.count,
            memory: self.pool.bytes() as u64,
            covers: self.window.min(self.now - self.pool.start()),
        });
    }
}
