//! Continuous recording: one part after another.

use std::sync::Arc;

use anyhow::Result;

use super::janitor::Janitor;
use super::{Origin, Output, Standing, nanos};
use crate::excerpt::{Catalog, Cut, Slice, Sliced};
use crate::kernel::clock;
use crate::record::{PartOptions, Progress, Retain};
use crate::schema::{Classes, Nanos, Rows, Sink};
use crate::store::{Cost, Member, Part, Role, Shelf, Writer};

/// With a limit on size, a part ends at this share of it, but not before it is this large and old.
pub const PARTS_IN_LIMIT: u64 = 8;
const SMALLEST: u64 = 64 << 10;
const SHORTEST: Nanos = 1_000_000_000;
/// What a file takes on disk beyond its bytes, at most.
const BLOCK: u64 = 4096;

struct Current {
    writer: Writer,
    number: u64,
    /// Its size with no rows.
    bare: u64,
    /// It has its name only once it has a manifest.
    visible: bool,
    /// The recorder's cost before it.
    cost_before: Cost,
}

pub struct Parts {
    options: PartOptions,
    shelf: Arc<Shelf>,
    origin: Origin,
    slice: Slice,
    current: Current,
    janitor: Janitor,
}

impl Current {
    fn begin(
        shelf: &Shelf,
        origin: &Origin,
        start: Nanos,
        classes: Classes,
        cost_before: Cost,
    ) -> Result<Self> {
        let number = shelf.next_number(Member::Part);
        let (name, series_id) = (Member::Part.name(number), shelf.series_id.clone());
        let part = Part { number, series_id, realtime_offset: clock::realtime_offset() };
        let description =
            origin.settings.describe(classes, Role { part: Some(part), ..Role::default() });
        let writer = Writer::create(shelf.draft(&name)?, origin.header_at(start), description);
        let writer = writer.inspect_err(|_| shelf.drop_draft(&name))?;
        let mut current = Self { writer, number, bare: 0, visible: false, cost_before };
        current.bare = current.size();
        Ok(current)
    }

    fn size(&self) -> u64 {
        self.writer.bytes() + BLOCK * self.writer.files()
    }

    fn add(&mut self, sliced: &Sliced) -> Result<()> {
        self.writer.accept(&sliced.whole)?;
        self.writer.append(&sliced.rows)
    }

    fn cost(&self, so_far: &Cost) -> Cost {
        let Cost { cpu_dur, records, lost, .. } = self.cost_before;
        Cost {
            cpu_dur: so_far.cpu_dur - cpu_dur,
            records: so_far.records - records,
            lost: so_far.lost - lost,
            ..*so_far
        }
    }
}

impl Parts {
    pub fn start(options: PartOptions, shelf: Arc<Shelf>, origin: Origin) -> Result<Self> {
        let (start, classes) = (origin.header.ts, origin.classes.and(options.classes));
        let janitor = Janitor::start(shelf.clone(), options.retain, origin.events.clone())?;
        let current = Current::begin(&shelf, &origin, start, classes, Cost::default())?;
        Ok(Self {
            slice: Slice::new(start, options.classes),
            options,
            shelf,
            origin,
            current,
            janitor,
        })
    }

    /// `seal` is [`Writer::flush`] or [`Writer::finish`].
    fn publish(
        &mut self,
        seal: fn(&mut Writer, Nanos, &Cost) -> Result<()>,
        until: Nanos,
        standing: &Standing,
    ) -> Result<()> {
        let (current, classes) = (&mut self.current, standing.classes.and(self.options.classes));
        current.writer.set_settings(self.origin.settings.of(classes));
        let cost = current.cost(&standing.cost);
        seal(&mut current.writer, until, &cost)?;
        if !current.visible {
            self.shelf.publish(&Member::Part.name(current.number))?;
            current.visible = true;
            self.janitor.tidy_before(current.number);
        }
        Ok(())
    }
}

impl Output for Parts {
    fn take(&mut self, rows: &Rows, _: Nanos, catalog: &Catalog) -> Result<()> {
        self.current.add(&self.slice.take(rows, catalog))
    }

    fn flush(&mut self, until: Nanos, standing: &Standing) -> Result<()> {
        self.publish(Writer::flush, until, standing)
    }

    fn due(&self) -> Option<Nanos> {
        let is_full = matches!(self.options.retain, Some(Retain::Bytes(limit))
            if self.current.size() - self.current.bare >= SMALLEST.max(limit / PARTS_IN_LIMIT));
        let length = nanos(self.options.rotate);
        Some(self.slice.start + if is_full { SHORTEST.min(length) } else { length })
    }

    fn cut(&mut self, cut: &Cut, now: Nanos, catalog: &Catalog, standing: &Standing) -> Result<()> {
        if self.due() > Some(cut.ts) {
            return self.take(&cut.held, now, catalog);
        }
        let [last, first] = self.slice.cut(cut, catalog);
        self.current.add(&last)?;
        self.publish(Writer::finish, cut.ts, standing)?;
        let classes = standing.classes.and(self.options.classes);
        self.current = Current::begin(&self.shelf, &self.origin, cut.ts, classes, standing.cost)?;
        self.current.add(&first)?;
        self.flush(cut.ts, standing)
    }

    fn finish(&mut self, end: &Cut, _: &Catalog, standing: &Standing) -> Result<()> {
        self.publish(Writer::finish, end.ts, standing)?;
        self.janitor.tidy_before(self.current.number + 1);
        self.janitor.finish();
        Ok(())
    }

    fn fail(&mut self, cause: &str) {
        self.current.writer.fail(cause);
        self.shelf.drop_draft(&Member::Part.name(self.current.number));
        self.janitor.finish();
    }

    fn discard(mut self: Box<Self>) {
        self.janitor.finish();
        let name = Member::Part.name(self.current.number);
        self.shelf.drop_draft(&name);
        let _ = self.shelf.retire(&name).and_then(|()| self.shelf.empty_trash());
    }

    fn report(&self, progress: &mut Progress) {
        progress.bytes += self.janitor.bytes() + self.current.writer.bytes();
        progress.part = Some(self.current.number);
    }
}
