//! The directory that holds parts and incidents. It has a manifest and views, and no tables.

use std::sync::Arc;

use anyhow::Result;

use super::site::Site;
use super::{Destination, Files, Shelf, Writer, random_id};
use crate::schema::Nanos;
use crate::store::layout::{MANIFEST, Member};
use crate::store::manifest::{Cost, Description, Manifest};
use crate::store::role::SeriesState;
use crate::store::views::views_of_parts;

/// A killed recorder may have used more ids than it has said, so a live one claims this many ahead.
const IDS_AHEAD: i64 = 1_000_000_000;

pub struct Series {
    pub writer: Writer,
    pub shelf: Arc<Shelf>,
    /// What an earlier recorder left.
    earlier: Option<Manifest>,
}

impl Series {
    /// `make_room` is called before anything is written.
    pub fn open(
        destination: Destination,
        start: Nanos,
        description: Description,
        make_room: impl FnOnce(Arc<Shelf>),
    ) -> Result<Self> {
        let site = Site::claim(destination)?;
        let earlier = Manifest::read(&site.root().reopen()?.refusing_links()).ok();
        let id = earlier.as_ref().map_or_else(random_id, |it| Ok(it.trace_id.clone()))?;
        let state = earlier.as_ref().and_then(|it| it.role.series).unwrap_or_default();
        let shelf = Arc::new(Shelf::open(site.root().reopen()?, site.owner(), id.clone(), state)?);
        make_room(shelf.clone());
        let mut manifest = Manifest::new(id.clone(), start, description);
        manifest.role.series = Some(state);
        let writer = Writer::without_tables(site, manifest, Files::Rolling)?;
        let mut series = Self { writer, shelf, earlier };
        let views = views_of_parts(&id);
        match series.writer.write_reserve_and_views(&views).and_then(|()| series.claim_ids()) {
            Ok(()) => Ok(series),
            Err(error) => {
                series.discard();
                Err(error)
            }
        }
    }

    /// Ids go on from here, so that the parts of several recorders read as one trace.
    pub fn last_id(&self) -> i64 {
        let state = self.earlier.as_ref().and_then(|earlier| earlier.role.series);
        state.map_or(0, |state| state.last_id.clamp(0, 1 << 52))
    }

    /// For a recorder that is killed before its first flush, and so before it has claimed any.
    fn claim_ids(&self) -> Result<()> {
        let Some(mut earlier) = self.earlier.clone() else { return Ok(()) };
        earlier.role.series.get_or_insert_default().last_id = self.last_id() + IDS_AHEAD;
        self.writer.replace_file(MANIFEST, &earlier.to_json()?)
    }

    pub fn flush(&mut self, complete_until: Nanos, cost: &Cost, last_id: i64) -> Result<()> {
        self.set_state(last_id + IDS_AHEAD);
        self.writer.flush(complete_until, cost)
    }

    pub fn finish(&mut self, complete_until: Nanos, cost: &Cost, last_id: i64) -> Result<()> {
        self.set_state(last_id);
        self.writer.finish(complete_until, cost)
    }

    fn set_state(&mut self, last_id: i64) {
        let [last_part, last_incident] =
            [Member::Part, Member::Incident].map(|it| self.shelf.last(it));
        self.writer.manifest.role.series = Some(SeriesState { last_id, last_part, last_incident });
    }

    /// Leaves what was there before.
    pub fn discard(mut self) {
        let Some(earlier) = self.earlier else { return self.writer.discard() };
        let (until, cost, mut role) =
            (earlier.complete_until, earlier.cost, self.writer.manifest.role.clone());
        // A number that no part has would read as a missing part.
        role.series.get_or_insert_default().last_part =
            earlier.role.series.map_or(0, |state| state.last_part);
        self.writer.manifest = Manifest { role, ..earlier };
        let _ = self.writer.seal(until, &cost);
    }
}
