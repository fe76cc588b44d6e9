//! Writes the directory of a series, which holds parts and incidents. It has a manifest and views
//! of its own, but no tables.

use std::sync::Arc;

use anyhow::Result;

use super::destination::Destination;
use super::output_dir::OutputDir;
use super::recover::{IDS_AHEAD, recover};
use super::series_store::SeriesStore;
use super::space::is_disk_full;
use super::writer::{FileLayout, Writer};
use crate::schema::Nanos;
use crate::store::layout::{MANIFEST, SeriesMember};
use crate::store::manifest::{Cost, Description, Manifest, random_id};
use crate::store::role::SeriesState;
use crate::store::views::views_of_parts;

pub struct Series {
    /// The writer of the series' own manifest and views.
    pub writer: Writer,
    pub series_store: Arc<SeriesStore>,
    /// The manifest that an earlier recorder left in the directory, or one that was recovered from
    /// its members.
    earlier: Option<Manifest>,
}

impl Series {
    /// Creates or continues a series. `free_space` is called when the disk is too full to begin,
    /// and returns whether it freed any.
    pub fn open(
        destination: Destination,
        start: Nanos,
        description: Description,
        free_space: impl Fn(&SeriesStore) -> bool,
    ) -> Result<Self> {
        let output_dir = OutputDir::claim(destination)?;
        let root = output_dir.root().reopen()?.refusing_links();
        let mut manifest = Manifest::new(random_id()?, start, description);
        let stored = Manifest::read(&root).ok().filter(|it| it.role.series.is_some());
        let earlier = stored.or_else(|| {
            let ((id, state), mut earlier) = (recover(&root)?, manifest.clone());
            (earlier.trace_id, earlier.role.series) = (id.unwrap_or(earlier.trace_id), Some(state));
            Some(earlier)
        });
        let state = earlier.as_ref().and_then(|it| it.role.series).unwrap_or_default();
        let id = earlier.as_ref().unwrap_or(&manifest).trace_id.clone();
        let views = views_of_parts(&id);
        (manifest.trace_id, manifest.role.series) = (id.clone(), Some(state));
        let series_store = Arc::new(SeriesStore::open(root, output_dir.owner(), id, state)?);
        let writer = Writer::without_tables(output_dir, manifest, FileLayout::Rolling)?;
        let mut series = Self { writer, series_store, earlier };
        loop {
            match series.begin(&views) {
                Ok(()) => return Ok(series),
                Err(error) if is_disk_full(&error) && free_space(&series.series_store) => {}
                Err(error) => {
                    series.discard();
                    return Err(error);
                }
            }
        }
    }

    fn begin(&mut self, views: &str) -> Result<()> {
        self.writer.write_reserve_and_views(views)?;
        self.claim_ids()?;
        self.writer.start_syncing()
    }

    /// Returns the id after which new ids continue, so that the parts of several recorders read as
    /// one trace.
    pub fn last_id(&self) -> i64 {
        let state = self.earlier.as_ref().and_then(|earlier| earlier.role.series);
        state.map_or(0, |state| state.last_id.clamp(0, 1 << 52))
    }

    /// Reserves ids in the earlier manifest, in case this recorder is killed before its first flush
    /// reserves any.
    fn claim_ids(&self) -> Result<()> {
        let Some(mut earlier) = self.earlier.clone() else { return Ok(()) };
        earlier.role.series.get_or_insert_default().last_id = self.last_id() + IDS_AHEAD;
        self.writer.replace_file(MANIFEST, &earlier.to_json()?)
    }

    /// Writes the manifest. On a full disk the old one stays, which is safe: it counts no files,
    /// and has reserved enough ids.
    pub fn flush(&mut self, complete_until: Nanos, cost: &Cost, last_id: i64) -> Result<()> {
        self.set_state(last_id + IDS_AHEAD);
        match self.writer.flush(complete_until, cost) {
            Err(error) if is_disk_full(&error) && self.has_manifest() => Ok(()),
            flushed => flushed,
        }
    }

    fn has_manifest(&self) -> bool {
        self.writer.output_dir.root().kind(MANIFEST).is_some()
    }

    pub fn finish(&mut self, complete_until: Nanos, cost: &Cost, last_id: i64) -> Result<()> {
        self.set_state(last_id);
        self.writer.finish(complete_until, cost)
    }

    /// Marks the series as failed. The manifest keeps the numbers and ids that have been used, for
    /// the next recorder.
    pub fn fail(&mut self, cause: &str) {
        let state = self.writer.manifest.role.series.unwrap_or_default();
        self.set_state(state.last_id);
        self.writer.fail(cause);
    }

    fn set_state(&mut self, last_id: i64) {
        let [last_part, last_incident] =
            [SeriesMember::Part, SeriesMember::Incident].map(|it| self.series_store.last(it));
        self.writer.manifest.role.series = Some(SeriesState { last_id, last_part, last_incident });
    }

    /// Leaves the directory as it was before [`Self::open`].
    pub fn discard(mut self) {
        let Some(earlier) = self.earlier else { return self.writer.discard() };
        let until = earlier.complete_until;
        let cost = earlier.cost;
        let mut role = self.writer.manifest.role.clone();
        // If `last_part` counted a part that was never written, readers would report it as missing.
        role.series.get_or_insert_default().last_part =
            earlier.role.series.map_or(0, |state| state.last_part);
        self.writer.manifest = Manifest { role, ..earlier };
        let _ = self.writer.seal(until, &cost);
    }
}
