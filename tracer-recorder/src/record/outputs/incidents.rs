//! The output for `--flight`: it fills the flight recorder's pool, fires triggers, and has
//! incidents written on another thread.

use std::thread::JoinHandle;

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;

use super::scribe::{Scribe, Written};
use super::{Output, Standing, nanos};
use crate::flight::{Contents, Hangs, Open, Pool, Rules, Schedule};
use crate::model::Model;
use crate::record::pipeline::FlightProgress;
use crate::record::threads::{join, spawn};
use crate::record::{FlightOptions, Progress};
use tracer_format::excerpt::{Catalog, Cut};
use tracer_format::schema::{Nanos, Rows};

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
    scribe: Option<Scribe>,
    writing: Option<JoinHandle<Result<Scribe>>>,
    written: watch::Receiver<Written>,
}

impl Incidents {
    pub fn new(
        options: &FlightOptions,
        rules: Rules,
        start: Nanos,
        scribe: Scribe,
    ) -> (Self, watch::Receiver<Written>) {
        let (now, window) = (start, nanos(options.window));
        let watched = scribe.written.subscribe();
        let this = Self {
            window,
            pool: Pool::new(now, window, options.memory as usize),
            rules,
            schedule: Schedule::new(window),
            now,
            hangs: Hangs::new(now, window),
            scribe: Some(scribe),
            written: watched.clone(),
            writing: None,
        };
        (this, watched)
    }

    fn look_for_hangs(&mut self, model: &mut Model, catalog: &Catalog, last: bool) {
        let fired = self.hangs.look((model.now(), last), &self.rules, catalog, |open| match open {
            Open::Begun(time) => model.stuck_since(time),
            Open::Found(time) => model.found_waiting(time),
        });
        fired.into_iter().for_each(|trigger| self.schedule.fire(trigger));
    }

    fn await_scribe(&mut self) -> Result<()> {
        if let Some(thread) = self.writing.take() {
            self.scribe = Some(join(thread).flatten()?);
        }
        Ok(())
    }

    fn end_incident(&mut self, cut: &Cut, catalog: &Catalog, standing: Standing) -> Result<()> {
        let Some(pending) = self.schedule.end(cut.ts) else { return Ok(()) };
        let mut scribe =
            self.scribe.take().context("an incident is being written; this is a bug")?;
        let snapshot = pending.snapshot;
        let contents = Contents::gather(&mut self.pool, pending, cut, self.now, catalog)?;
        // The thread drops the raised priority that it inherits, so as not to outrank the traced
        // programs.
        let write = move || scribe.write(contents, &standing, snapshot).map(|()| scribe);
        self.writing = Some(spawn("tracer-incident", -10, write)?);
        Ok(())
    }
}

impl Output for Incidents {
    fn take(&mut self, rows: &Rows, now: Nanos, catalog: &Catalog) -> Result<()> {
        if self.writing.as_ref().is_some_and(JoinHandle::is_finished) {
            self.await_scribe()?;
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
            self.schedule.pending.as_mut().filter(|it| self.pool.endangers(it.cause))
        {
            pending.due = pending.due.min(now);
        }
        Ok(())
    }

    fn pulse(&mut self, model: &mut Model, catalog: &Catalog) -> Result<()> {
        self.look_for_hangs(model, catalog, false);
        Ok(())
    }

    fn stopping(&mut self, model: &mut Model, catalog: &Catalog) {
        self.look_for_hangs(model, catalog, true);
    }

    fn snapshot(&mut self, ts: Nanos) {
        self.schedule.snapshot(ts);
    }

    /// Only one incident is written at a time. Meanwhile the next one gathers the triggers that
    /// fire.
    fn due(&self) -> Option<Nanos> {
        self.schedule.pending.as_ref().filter(|_| self.writing.is_none()).map(|pending| pending.due)
    }

    fn cut(&mut self, cut: &Cut, now: Nanos, catalog: &Catalog, standing: &Standing) -> Result<()> {
        self.take(&cut.held, now, catalog)?;
        if self.due().is_some_and(|due| due <= cut.ts) {
            self.end_incident(cut, catalog, *standing)?;
        }
        Ok(())
    }

    fn finish(&mut self, end: &Cut, catalog: &Catalog, standing: &Standing) -> Result<()> {
        self.await_scribe()?;
        self.end_incident(end, catalog, *standing)?;
        self.await_scribe()?;
        // A lost incident is normally reported by the next one, but no more will follow.
        let lost = self.scribe.as_ref().map_or(0, |scribe| scribe.lost);
        ensure!(lost == 0, "the disk had no room for the last of the incidents ({lost} lost)");
        Ok(())
    }

    fn fail(&mut self, _: &str) {
        let _ = self.await_scribe();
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
