//! The flight recorder at work: it fills the pool, fires triggers, and has incidents written.

use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::Result;
use tokio::sync::watch;

use super::{Origin, Output, Standing, nanos};
use crate::excerpt::{Catalog, Cut};
use crate::flight::{Contents, Pool, Rules, Schedule};
use crate::model::Model;
use crate::record::pipeline::FlightProgress;
use crate::record::threads::{join, spawn};
use crate::record::{FlightOptions, Notice, Progress};
use crate::schema::{Nanos, Rows};
use crate::store::{Member, Role, Shelf, Writer};

/// The pool keeps this much more than the window, for a cause that is as long and is noticed late.
const MARGIN: Nanos = 1_500_000_000;

/// What this recorder has written.
#[derive(Clone, Copy, Default)]
pub struct Written {
    pub count: u64,
    /// Of all the incidents that are kept.
    pub bytes: u64,
    /// When the latest snapshot was asked for, and the number of its incident.
    pub snapshot: Option<(Nanos, u64)>,
}

#[derive(Clone)]
struct Scribe {
    shelf: Arc<Shelf>,
    origin: Origin,
    most: usize,
    written: watch::Sender<Written>,
}

pub struct Incidents {
    window: Nanos,
    pool: Pool,
    rules: Rules,
    schedule: Schedule,
    now: Nanos,
    /// When it last looked for waits and calls that do not end.
    looked_at: Nanos,
    scribe: Scribe,
    writing: Option<JoinHandle<Result<()>>>,
}

impl Incidents {
    pub fn new(
        options: &FlightOptions,
        rules: Rules,
        shelf: Arc<Shelf>,
        origin: Origin,
    ) -> (Self, watch::Receiver<Written>) {
        let (now, window) = (origin.header.ts, nanos(options.window));
        let (written, watched) = watch::channel(Written::default());
        let this = Self {
            window,
            pool: Pool::new(now, window, options.memory as usize),
            rules,
            schedule: Schedule::new(window),
            now,
            looked_at: now,
            scribe: Scribe { shelf, origin, most: options.max_incidents as usize, written },
            writing: None,
        };
        (this, watched)
    }

    fn await_scribe(&mut self) -> Result<()> {
        self.writing.take().map_or(Ok(()), |thread| join(thread).flatten())
    }

    fn end_incident(&mut self, cut: &Cut, catalog: &Catalog, standing: Standing) -> Result<()> {
        let Some(pending) = self.schedule.end(cut.ts) else { return Ok(()) };
        let (scribe, snapshot) = (self.scribe.clone(), pending.snapshot);
        let contents = Contents::gather(&mut self.pool, pending, cut, self.now, catalog)?;
        // It takes no precedence over the traced programs, as the thread that starts it does.
        let write = move || scribe.write(contents, &standing, snapshot);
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
        self.rules.check(rows, catalog, |trigger| self.schedule.fire(trigger));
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

    /// A hang fires when it is about to outlast the window, since it may never end.
    fn pulse(&mut self, model: &mut Model, catalog: &Catalog) -> Result<()> {
        let (then, now) = (std::mem::replace(&mut self.looked_at, model.now()), model.now());
        for (index, rule) in self.rules.iter().enumerate().filter(|(_, rule)| rule.can_hang()) {
            let limit = rule.threshold.max(self.window);
            let stuck = model.stuck_since(then - limit..now - limit);
            let fired = self.rules.check_stuck(index, &stuck, now, catalog);
            fired.into_iter().for_each(|trigger| self.schedule.fire(trigger));
        }
        Ok(())
    }

    fn snapshot(&mut self, ts: Nanos) {
        self.schedule.snapshot(ts);
    }

    /// One is written at a time. Meanwhile the next takes in whatever fires.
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
        self.await_scribe()
    }

    fn fail(&mut self, _: &str) {
        let _ = self.await_scribe();
    }

    fn report(&self, progress: &mut Progress) {
        let written = *self.scribe.written.borrow();
        progress.bytes += written.bytes;
        progress.flight = Some(FlightProgress {
            incidents: written.count,
            memory: self.pool.bytes() as u64,
            covers: self.window.min(self.now - self.pool.start()),
        });
    }
}

impl Scribe {
    fn write(
        self,
        mut contents: Contents,
        standing: &Standing,
        snapshot: Option<Nanos>,
    ) -> Result<()> {
        let number = self.shelf.next_number(Member::Incident);
        contents.summary.number = number;
        let (name, summary, time) =
            (Member::Incident.name(number), contents.summary.clone(), contents.time.clone());
        let role = Role { incident: Some(summary.clone()), ..Role::default() };
        let description = self.origin.settings.describe(standing.classes, role);
        let draft = || {
            let header = self.origin.header_at(time.start);
            let mut writer = Writer::create_compact(self.shelf.draft(&name)?, header, description)?;
            contents.write(|rows| writer.append(rows))?;
            writer.finish(time.end, &standing.cost)?;
            self.shelf.sync_draft(&name)?;
            self.shelf.publish(&name)
        };
        draft().inspect_err(|_| self.shelf.drop_draft(&name))?;

        let bytes = self.make_room().unwrap_or_else(|error| {
            self.origin
                .events
                .tell(Notice::LeftOut(format!("cannot remove an old incident: {error:#}")));
            0
        });
        self.origin.events.tell(Notice::Incident(summary));
        self.written.send_modify(|written| {
            let snapshot = snapshot.map(|ts| (ts, number)).or(written.snapshot);
            *written = Written { count: written.count + 1, bytes, snapshot };
        });
        Ok(())
    }

    /// A storm pushes out its own incidents before any other. Returns the size of those that stay.
    fn make_room(&self) -> Result<u64> {
        let names =
            self.shelf.numbers(Member::Incident)?.into_iter().map(|it| Member::Incident.name(it));
        let mut kept = Vec::from_iter(names.filter_map(|name| {
            let stored = self.shelf.inspect(&name).ok()?;
            let storm = stored.manifest.and_then(|it| it.role.incident).is_some_and(|it| it.storm);
            Some((name, storm, stored.bytes))
        }));
        while kept.len() > self.most {
            let oldest = kept[..kept.len() - 1].iter().position(|&(_, storm, _)| storm);
            self.shelf.retire(&kept.remove(oldest.unwrap_or(0)).0)?;
        }
        self.shelf.empty_trash()?;
        Ok(kept.iter().map(|(.., bytes)| bytes).sum())
    }
}
