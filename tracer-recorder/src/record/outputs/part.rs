//! The part that is being written.

use anyhow::Result;
use tracer_format::excerpt::{Catalog, Slice, Sliced};
use tracer_format::schema::{Classes, Nanos, Rows, Sink};
use tracer_format::store::{Cost, Part, Role, SeriesMember, SeriesStore, Usage, Writer};

use super::output::{Origin, RecordingTotals};
use crate::kernel::clock;

pub struct OpenPart {
    pub writer: Writer,
    pub name: String,
    /// Whether the part has its final name, which it gets once it has a manifest.
    pub is_visible: bool,
    /// Every row that ended by this time is readable.
    pub until: Nanos,
    /// The disk usage of the part with no rows.
    bare: Usage,
    /// The recorder's cost before this part began.
    cost_before: Cost,
}

/// Either [`Writer::flush`] or [`Writer::finish`].
pub type Seal = fn(&mut Writer, Nanos, &Cost) -> Result<()>;

impl OpenPart {
    pub fn begin(
        series_store: &SeriesStore,
        origin: &Origin,
        start: Nanos,
        classes: Classes,
        cost_before: Cost,
    ) -> Result<Self> {
        // The number is not reserved yet, so that a part that never appears leaves no hole.
        let number = series_store.last(SeriesMember::Part) + 1;
        let name = SeriesMember::Part.name(number);
        let series_id = series_store.series_id.clone();
        let part = Part { number, series_id, realtime_offset: clock::realtime_offset() };
        let description =
            origin.manifest.describe(classes, Role { part: Some(part), ..Role::default() });
        let writer =
            Writer::create(series_store.draft(&name)?, origin.header_at(start), description);
        let writer = writer.inspect_err(|_| series_store.drop_draft(&name))?;
        let bare = writer.usage();
        Ok(Self { writer, name, is_visible: false, until: start, bare, cost_before })
    }

    /// Returns the disk usage of the part's rows.
    pub fn growth(&self) -> Usage {
        self.writer.usage() - self.bare
    }

    pub fn add(&mut self, sliced: &Sliced) -> Result<()> {
        self.writer.accept(&sliced.whole)?;
        self.writer.append(&sliced.rows)
    }

    pub fn note_open(&mut self, slice: &mut Slice, open: Rows, catalog: &Catalog) -> Result<()> {
        let (named, changes) = slice.changes(open, catalog);
        self.writer.append(&named)?;
        self.writer.note_open(changes)
    }

    pub fn publish(
        &mut self,
        seal: Seal,
        until: Nanos,
        totals: &RecordingTotals,
        series_store: &SeriesStore,
    ) -> Result<()> {
        let before = self.cost_before;
        let now = totals.cost;
        let cost = Cost {
            cpu_dur: now.cpu_dur - before.cpu_dur,
            records: now.records - before.records,
            lost: now.lost - before.lost,
            ..now
        };
        seal(&mut self.writer, until, &cost)?;
        if !self.is_visible {
            series_store.publish(&self.name)?;
            series_store.next_number(SeriesMember::Part);
        }
        (self.is_visible, self.until) = (true, until);
        Ok(())
    }

    pub fn fail(mut self, cause: &str, series_store: &SeriesStore) {
        self.writer.fail(cause);
        series_store.drop_draft(&self.name);
    }
}
