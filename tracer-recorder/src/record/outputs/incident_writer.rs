//! Writes an incident, and deletes the older ones that it displaces.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;
use tracer_format::schema::Nanos;
use tracer_format::store::{Role, SeriesMember, SeriesStore, Usage, Writer, is_disk_full};

use super::eviction::{Eviction, EvictionCause};
use super::output::{Origin, RecordingTotals};
use crate::flight::IncidentContents;
use crate::record::notice::Notice;
use crate::record::options::FlightOptions;

/// The disk usage of an incident with no rows.
const BARE: Usage = Usage { bytes: 256 << 10, inodes: 48 };

/// The incidents that this recorder has written.
#[derive(Clone, Copy, Default)]
pub struct Written {
    pub count: u64,
    /// The disk usage of all the incidents that are kept.
    pub bytes: u64,
    /// When the latest snapshot was asked for, and the number of its incident unless that was lost.
    pub snapshot: Option<(Nanos, Option<u64>)>,
}

pub struct IncidentWriter {
    series_store: Arc<SeriesStore>,
    eviction: Eviction,
    origin: Origin,
    max_incidents: usize,
    /// The size of the largest incident that is kept for a second try. Its blocks take memory from
    /// the pool meanwhile, which shortens the next window.
    max_held: u64,
    /// The incidents on disk, by number: whether each belongs to a storm, and its size.
    kept: BTreeMap<u64, (bool, Usage)>,
    /// How many incidents were lost since one was last written.
    pub lost: u64,
    pub written: watch::Sender<Written>,
}

impl IncidentWriter {
    pub fn new(
        options: &FlightOptions,
        series_store: Arc<SeriesStore>,
        eviction: Eviction,
        origin: Origin,
    ) -> Self {
        let max_incidents = options.max_incidents as usize;
        let max_held = options.memory / 2;
        let (kept, lost, written) = Default::default();
        Self { series_store, eviction, origin, max_incidents, max_held, kept, lost, written }
    }

    pub fn write(
        &mut self,
        mut contents: IncidentContents,
        totals: &RecordingTotals,
        snapshot: Option<Nanos>,
    ) -> Result<()> {
        let number = self.series_store.next_number(SeriesMember::Incident);
        contents.summary.number = number;
        contents.summary.lost_before = self.lost;
        let summary = contents.summary.clone();
        let outcome = self.find_room_and_write(contents, totals);
        let number = match outcome {
            Ok(()) => Some(number),
            Err(error) if is_disk_full(&error) => {
                let name = SeriesMember::Incident.name(number);
                self.origin.events.tell(Notice::LeftOut(format!("{name} is lost: {error:#}")));
                None
            }
            Err(error) => return Err(error),
        };
        self.lost = if number.is_some() { 0 } else { self.lost + 1 };
        if let Err(error) = self.remove_surplus() {
            let warning = format!("cannot remove an old incident: {error:#}");
            self.origin.events.tell(Notice::LeftOut(warning));
        }
        number.inspect(|_| self.origin.events.tell(Notice::Incident(summary)));
        let bytes = self.usage().bytes;
        self.written.send_modify(|written| {
            written.count += u64::from(number.is_some());
            written.bytes = bytes;
            written.snapshot = snapshot.map(|ts| (ts, number)).or(written.snapshot);
        });
        Ok(())
    }

    /// Frees space for the incident and writes it. If the disk fills anyway, frees more and tries
    /// once more.
    fn find_room_and_write(
        &mut self,
        contents: IncidentContents,
        totals: &RecordingTotals,
    ) -> Result<()> {
        self.list()?;
        let own = self.usage();
        let size = BARE + Usage { bytes: contents.bytes(), inodes: 0 };
        if !self.eviction.could_fit(&self.series_store, size) {
            let cause = "the disk has no room for it, whatever is deleted";
            return Err(io::Error::new(ErrorKind::StorageFull, cause).into());
        }
        let lacking = own + size - self.series_store.space().allowance(own);
        if lacking != Usage::default() {
            self.eviction.make_room(&self.series_store, lacking.bytes, EvictionCause::LowSpace);
        }
        let spare = (contents.bytes() <= self.max_held).then(|| contents.clone());
        let Err(error) = self.publish(contents, totals) else { return Ok(()) };
        let Some(spare) = spare else { return Err(error) };
        if !is_disk_full(&error) {
            return Err(error);
        }
        let has_room =
            self.eviction.make_room(&self.series_store, size.bytes, EvictionCause::WriteFailed);
        if has_room { self.publish(spare, totals) } else { Err(error) }
    }

    fn publish(&self, contents: IncidentContents, totals: &RecordingTotals) -> Result<()> {
        let name = SeriesMember::Incident.name(contents.summary.number);
        let time = contents.time.clone();
        let role = Role { incident: Some(contents.summary.clone()), ..Role::default() };
        let description = self.origin.manifest.describe(totals.classes, role);
        let draft = || {
            let header = self.origin.header_at(time.start);
            let mut writer =
                Writer::create_compact(self.series_store.draft(&name)?, header, description)?;
            contents.write(|rows| writer.append(rows))?;
            writer.finish(time.end, &totals.cost)?;
            self.series_store.publish(&name)
        };
        draft().inspect_err(|_| self.series_store.drop_draft(&name))?;
        self.series_store.sync([])
    }

    fn usage(&self) -> Usage {
        self.kept.values().fold(Usage::default(), |sum, &(_, usage)| sum + usage)
    }

    /// Lists the incidents again, since the user may have moved some elsewhere.
    fn list(&mut self) -> Result<()> {
        let inspect = |name: String| {
            let stored = self.series_store.inspect(&name).ok()?;
            let storm = stored.manifest.and_then(|it| it.role.incident).is_some_and(|it| it.storm);
            Some((storm, stored.usage))
        };
        let known = |number| {
            let found = self
                .kept
                .get(&number)
                .copied()
                .or_else(|| inspect(SeriesMember::Incident.name(number)));
            Some((number, found?))
        };
        self.kept = self
            .series_store
            .numbers(SeriesMember::Incident)?
            .into_iter()
            .filter_map(known)
            .collect();
        Ok(())
    }

    /// Deletes the incidents beyond `--max-incidents`: those of a storm first, and then the oldest.
    fn remove_surplus(&mut self) -> Result<()> {
        self.list()?;
        let mut older = Vec::from_iter(
            self.kept.iter().rev().skip(1).map(|(&number, &(storm, _))| (!storm, number)),
        );
        older.sort_unstable();
        for (_, number) in
            older.into_iter().take(self.kept.len().saturating_sub(self.max_incidents))
        {
            self.series_store.move_to_trash(&SeriesMember::Incident.name(number))?;
            self.kept.remove(&number);
        }
        self.series_store.empty_trash().map(drop)
    }
}
