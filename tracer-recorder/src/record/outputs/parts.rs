//! The output for continuous recording: one part after another, with a pause whenever the disk is
//! full.

use std::sync::Arc;

use anyhow::{Result, bail};
use tracer_format::excerpt::{Catalog, Cut, Slice};
use tracer_format::schema::{Mark, Nanos, Rows};
use tracer_format::store::{Cost, SeriesMember, SeriesStore, Usage, Writer, is_disk_full};

use super::eviction::{Eviction, EvictionCause};
use super::outage::Outages;
use super::output::{BYTES_PER_SPACE_CHECK, Origin, Output, RecordingTotals, nanos};
use super::part::{OpenPart, Seal};
use super::retention::PARTS_IN_LIMIT;
use super::retention_thread::RetentionThread;
use crate::kernel::clock;
use crate::model::Model;
use crate::record::notice::Notice;
use crate::record::options::{PartOptions, Retain};
use crate::record::progress::Progress;

/// No limit on size ends a part before it has grown this much and is `MIN_PART_DUR` old.
const MIN_PART_GROWTH: Usage = Usage { bytes: 64 << 10, inodes: 16 };
const MIN_PART_DUR: Nanos = 1_000_000_000;

pub struct Parts {
    options: PartOptions,
    series_store: Arc<SeriesStore>,
    origin: Origin,
    /// The number of this recording's first part.
    first: u64,
    slice: Slice,
    /// The part that is being written, or `None` while the disk is full.
    open: Option<OpenPart>,
    /// How far the open part may grow, and its size in bytes when that was worked out.
    limit: (Usage, u64),
    outages: Outages,
    /// The outages that have not been added to the progress's count of gaps yet.
    uncounted: u64,
    eviction: Eviction,
    retention: RetentionThread,
}

impl Parts {
    pub fn start(
        options: PartOptions,
        series_store: Arc<SeriesStore>,
        eviction: Eviction,
        origin: Origin,
    ) -> Result<Self> {
        let start = origin.header.ts;
        let classes = origin.classes.and(options.classes);
        let events = origin.events.clone();
        let first = series_store.last(SeriesMember::Part) + 1;
        let retention =
            RetentionThread::start(series_store.clone(), options.retain, eviction.clone(), events)?;
        let open = loop {
            match OpenPart::begin(&series_store, &origin, start, classes, Cost::default()) {
                Err(error)
                    if is_disk_full(&error) && eviction.make_room_to_start(&series_store) => {}
                open => break Some(open?),
            }
        };
        let (slice, (limit, outages, uncounted)) =
            (Slice::new(start, options.classes), Default::default());
        let mut this = Self {
            options,
            series_store,
            origin,
            first,
            slice,
            open,
            limit,
            outages,
            uncounted,
            eviction,
            retention,
        };
        this.check_space();
        Ok(this)
    }

    /// Returns the number of the open part, or else of the next.
    fn number(&self) -> u64 {
        let is_visible = self.open.as_ref().is_some_and(|open| open.is_visible);
        self.series_store.last(SeriesMember::Part) + u64::from(!is_visible)
    }

    fn keeps_all(&self) -> bool {
        self.options.retain.is_none() || self.eviction.keeps_parts()
    }

    /// Works out how far the open part may grow, from `--retain` and the free space. If no part may
    /// be deleted, the open part ends when the space is used up.
    fn check_space(&mut self) {
        let open = self.open.as_ref().map(|open| open.writer.usage()).unwrap_or_default();
        self.retention.apply(self.number(), open);
        let own = self.retention.usage() + open;
        let Usage { bytes, inodes } = self.series_store.space().allowance(own);
        let share = |bytes| {
            MIN_PART_GROWTH
                .max(Usage { bytes: bytes / PARTS_IN_LIMIT, inodes: inodes / PARTS_IN_LIMIT })
        };
        let limit = match self.options.retain {
            _ if self.keeps_all() && own.exceeds(Usage { bytes, inodes }) => Usage::default(),
            Some(Retain::Bytes(limit)) => share(bytes.min(limit)),
            Some(Retain::For(_)) => share(bytes),
            None => Usage { bytes, inodes },
        };
        self.limit = (limit, open.bytes);
    }

    fn publish(&mut self, seal: Seal, until: Nanos, totals: &RecordingTotals) -> Result<()> {
        let Some(open) = &mut self.open else { return Ok(()) };
        open.writer
            .set_settings(self.origin.manifest.settings(totals.classes.and(self.options.classes)));
        open.publish(seal, until, totals, &self.series_store)
    }

    fn note_open_rows(&mut self, rows: Rows, catalog: &Catalog) -> Result<()> {
        self.open.as_mut().map_or(Ok(()), |open| open.note_open(&mut self.slice, rows, catalog))
    }

    /// Ends the open part at the cut and begins the next, or begins the first part after an outage.
    fn rotate(&mut self, cut: &Cut, catalog: &Catalog, totals: &RecordingTotals) -> Result<()> {
        let mut first;
        if let Some(open) = &mut self.open {
            let last;
            [last, first] = self.slice.cut(cut, catalog);
            open.add(&last)?;
            self.publish(Writer::finish, cut.ts, totals)?;
            self.open = None;
        } else {
            (self.slice, first) = Slice::resume(cut, self.options.classes, catalog);
            let text = Mark::AFTER_FULL_DISK.into();
            first.rows.marks.push(Mark {
                ts: cut.ts,
                task_id: None,
                text,
                args: None,
                text_args: None,
            });
        }
        if self.keeps_all() {
            self.series_store.space().check(self.retention.usage())?;
        }
        let classes = totals.classes.and(self.options.classes);
        let open = OpenPart::begin(&self.series_store, &self.origin, cut.ts, classes, totals.cost)?;
        self.open.insert(open).add(&first)?;
        self.note_open_rows(cut.open.clone(), catalog)?;
        self.publish(Writer::flush, cut.ts, totals)?;
        self.outages.current = None;
        self.check_space();
        Ok(())
    }

    /// Turns an error for a full disk into an outage. The rows that were not published yet are
    /// lost, and so are all until a part begins again.
    fn handle_full_disk(&mut self, outcome: Result<()>) -> Result<()> {
        let cause = match outcome {
            Err(error) if is_disk_full(&error) => format!("{error:#}"),
            outcome => return outcome,
        };
        let mut since = self.slice.start;
        let mut size = 0;
        if let Some(mut open) = self.open.take() {
            (since, size) = (open.until, open.writer.usage().bytes);
            open.writer.forget_open_whole_rows();
            open.fail(&cause, &self.series_store);
        }
        self.uncounted += u64::from(self.outages.current.is_none());
        let has_room =
            self.eviction.make_room(&self.series_store, size, EvictionCause::WriteFailed);
        // Emptying the trash counts as making room too, but without `--retain` no part goes.
        let warning = match has_room && self.options.retain.is_some() {
            true => format!("{cause}; the parts have a gap here, and old ones make room"),
            false => format!("{cause}; no part is written until there is room again"),
        };
        if self.outages.fail(since, clock::now() as Nanos, cause) {
            self.origin.events.tell(Notice::LeftOut(warning));
        }
        self.check_space();
        Ok(())
    }
}

impl Output for Parts {
    fn take(&mut self, rows: &Rows, _: Nanos, catalog: &Catalog) -> Result<()> {
        let Some(open) = &mut self.open else { return Ok(()) };
        let added = open.add(&self.slice.take(rows, catalog));
        if open.writer.usage().bytes > self.limit.1 + BYTES_PER_SPACE_CHECK {
            self.check_space();
        }
        self.handle_full_disk(added)
    }

    fn note_open(&mut self, model: &mut Model, catalog: &Catalog) -> Result<()> {
        let noted = self.note_open_rows(model.open_at_flush(), catalog);
        self.handle_full_disk(noted)
    }

    fn flush(&mut self, until: Nanos, totals: &RecordingTotals) -> Result<()> {
        let published = self.publish(Writer::flush, until, totals);
        self.check_space();
        self.handle_full_disk(published)
    }

    fn due(&self) -> Option<Nanos> {
        let Some(open) = &self.open else { return Some(self.outages.retry_at) };
        let is_full = open.growth().exceeds(self.limit.0);
        let length = nanos(self.options.rotate);
        Some(self.slice.start + if is_full { MIN_PART_DUR.min(length) } else { length })
    }

    fn cut(
        &mut self,
        cut: &Cut,
        now: Nanos,
        catalog: &Catalog,
        totals: &RecordingTotals,
    ) -> Result<()> {
        if self.due().is_some_and(|due| due > cut.ts) {
            return self.take(&cut.buffered, now, catalog);
        }
        let rotated = self.rotate(cut, catalog, totals);
        self.handle_full_disk(rotated)
    }

    fn finish(&mut self, end: &Cut, _: &Catalog, totals: &RecordingTotals) -> Result<()> {
        // An outage is normally shown by the next part, but no more will follow.
        if let Some((since, cause)) = &self.outages.current {
            let seconds = (end.ts - since).max(0) as f64 / 1e9;
            bail!("the last {seconds:.1}s are in no part: {cause}");
        }
        self.publish(Writer::finish, end.ts, totals)?;
        self.retention.finish(self.number() + 1)
    }

    fn fail(&mut self, cause: &str) {
        self.open.take().into_iter().for_each(|open| open.fail(cause, &self.series_store));
        let _ = self.retention.finish(self.number());
    }

    fn discard(mut self: Box<Self>) {
        let _ = self.retention.finish(self.number());
        let Some(OpenPart { name, .. }) = &self.open else { return };
        self.series_store.drop_draft(name);
        let _ =
            self.series_store.move_to_trash(name).and_then(|()| self.series_store.empty_trash());
    }

    fn report(&mut self, progress: &mut Progress) {
        let open = self.open.as_ref().map_or(0, |open| open.writer.bytes());
        progress.bytes += self.retention.usage().bytes + open;
        progress.gaps += std::mem::take(&mut self.uncounted);
        progress.is_disk_full = self.outages.current.is_some();
        progress.first_part = self.first;
        progress.part = Some(self.number());
    }
}
