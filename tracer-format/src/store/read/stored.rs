//! Opens one directory with a manifest and tables: a plain trace, a part or an incident.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, bail, ensure};
use tempfile::TempPath;

use super::any_rows::AnyRows;
use super::fault::is_out_of_resources;
use super::listing::{Listing, Tables};
use super::location::Location;
use super::masking::{mask_row, mask_settings};
use super::rows::RowReader;
use super::{open_rows, salvage};
use crate::mask::Argv;
use crate::schema::{self, Class, Clock, Exec, Nanos, Table, TableInfo, WholeWait};
use crate::store::directory::{Directory, show};
use crate::store::layout::{
    MANIFEST, RESERVE, VIEWS, all_tables, is_open_table, is_open_whole_table, publication_order,
};
use crate::store::manifest::{Manifest, NewerFormat, TraceState};

#[derive(Debug)]
pub(crate) struct StoredTrace {
    pub location: Arc<Location>,
    pub manifest: Manifest,
    /// A recorder held the trace's lock and was still recording when the trace was opened.
    pub live: bool,
    /// How arguments are stored in the files. If this is `None`, they are masked as they are read.
    pub argv: Option<Argv>,
    /// The temporary file that DuckDB reads in place of an `execs` table that holds secrets.
    pub masked_execs: OnceLock<TempPath>,
    pub header: schema::Trace,
    /// Whether the header could be read. If not, only its `ts` is the trace's own.
    pub has_header: bool,
    pub tables: Tables,
    /// A message for each thing that is wrong outside the tables.
    pub faults: Vec<String>,
}

impl StoredTrace {
    pub(crate) fn open(location: Location) -> Result<Self> {
        let root = location.open()?;
        let location = Arc::new(location);
        if root.kind(MANIFEST).is_none() {
            let path = show(root.path());
            let manifest = root.show(MANIFEST);
            ensure!(
                root.kind(RESERVE).is_none(),
                "{manifest} is missing: the recording has not begun, or was killed before it did"
            );
            ensure!(
                root.kind(schema::Trace::INFO.name).is_some(),
                "{path} is not a trace: {manifest} is missing. Name a directory that `tracer record` wrote"
            );
        }
        // The lock is checked before the manifest is read, or a recorder that finishes in between
        // would look killed.
        let locked = root.is_locked();
        let error = match Manifest::read(&root).and_then(|it| Self::with(&location, it, locked)) {
            Err(error) if !is_out_of_resources(&error) && !error.is::<NewerFormat>() => error,
            stored_trace => return stored_trace,
        };
        let mut stored_trace = salvage::manifest(&location)
            .and_then(|manifest| Self::with(&location, manifest, locked));
        if let Ok(stored_trace) = &mut stored_trace {
            let end = salvage::extent(&stored_trace.tables)?.map_or(Nanos::MIN, |(_, end)| end);
            stored_trace.manifest.complete_until = end.max(stored_trace.header.ts);
            stored_trace.faults.push(format!("{error:#}; the tables are read without it"));
        }
        stored_trace.map_err(|other| if is_out_of_resources(&other) { other } else { error })
    }

    fn with(location: &Arc<Location>, mut manifest: Manifest, locked: bool) -> Result<Self> {
        let argv = manifest.settings.as_mut().and_then(mask_settings);
        let live = locked && manifest.state == TraceState::Recording;
        let root = location.open()?;
        let is_part = manifest.role.part.is_some();
        let damaged = |why: &str| anyhow!("{} is damaged: {why}", location.show(MANIFEST));
        if !is_part && manifest.files.contains_key(WholeWait::INFO.name) {
            bail!(damaged("it counts the files of a part, and has no key `part`"));
        }
        // The tables that use ids are listed before those that define them, so that in a live trace
        // every listed id is defined.
        let open = all_tables()
            .filter(|it| is_open_table(it.name) && manifest.files.contains_key(it.name));
        let tables: Tables = (publication_order(is_part).into_iter().chain(open).rev())
            .map(|it| Ok((it.name, Arc::new(Listing::new(location, it, &manifest, live)?))))
            .collect::<Result<_>>()?;
        let traces = &tables[schema::Trace::INFO.name];
        let clocks = &tables[Clock::INFO.name];
        let stored = RowReader::<schema::Trace>::new(Some(traces), None).next().transpose()?;
        let has_header = stored.is_some();
        let header = match (stored, traces.faults().next()) {
            (Some(header), _) => header,
            (None, None) => bail!("{} has no rows", location.show(traces.table.name)),
            (None, Some(fault)) => {
                // If the manifest has the wrong `trace_id`, every file fails its checksum. An
                // intact file of `clocks` shows that the header is at fault and not the manifest.
                clocks.verify(None)?;
                if clocks.intact().next().is_none() {
                    let manifest = location.show(MANIFEST);
                    bail!("the tables do not fit {manifest}: {}", fault.message);
                }
                salvage::header(&tables, manifest.complete_until)?
            }
        };
        if manifest.complete_until < header.ts {
            bail!(damaged("complete_until lies before the start of the trace"));
        }
        // Another program need not write views.
        let faults =
            Vec::from_iter(missing_views_warning(&root).filter(|_| !manifest.files.is_empty()));
        Ok(Self {
            location: location.clone(),
            manifest,
            live,
            argv,
            masked_execs: OnceLock::new(),
            header,
            has_header,
            tables,
            faults,
        })
    }

    pub(crate) fn rows<T: Table>(&self, window: Option<Range<Nanos>>) -> AnyRows<'_, T> {
        let recorded = self.header.ts..self.manifest.complete_until;
        if let Some(rows) = open_rows::rows(&self.tables, recorded, window.clone()) {
            return AnyRows::Other(rows);
        }
        let stored = RowReader::new(self.tables.get(T::INFO.name), window);
        AnyRows::Direct(stored.masking(self.argv.is_none()))
    }

    /// Returns whether the files hold secrets that this reader masks, but that another program
    /// would see.
    pub(crate) fn has_unmasked_secrets(&self) -> Result<bool> {
        let is_masked_on_reading = self.argv.is_none();
        let listing = if is_masked_on_reading { self.tables.get(Exec::INFO.name) } else { None };
        for exec in RowReader::<Exec>::new(listing, None) {
            if mask_row(&mut exec?) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn has_open_whole_rows(&self) -> bool {
        self.tables.keys().any(|name| is_open_whole_table(name))
    }

    /// Drops this part's open calls and requests if its recording continued in `next`, since they
    /// get their rows in a later part.
    pub(crate) fn defer_whole_rows_to(&mut self, next: &Self) {
        if self.has_header
            && next.has_header
            && self.header.recording_id == next.header.recording_id
        {
            self.tables.retain(|name, _| !is_open_whole_table(name));
        }
    }

    /// Returns a message for everything that has been found to be wrong so far.
    pub(crate) fn damage(&self) -> impl Iterator<Item = String> {
        let of_tables = self.tables.values().flat_map(|listing| listing.faults());
        self.faults.iter().cloned().chain(of_tables.map(|fault| fault.message))
    }

    pub(crate) fn lacks_rows_of(&self, table: &TableInfo) -> bool {
        self.tables.get(table.name).is_some_and(|listing| listing.lacks_rows())
    }

    /// Returns whether the recorder was told to record that class, or `None` if the manifest does
    /// not say.
    pub(crate) fn records(&self, class: Class) -> Option<bool> {
        self.manifest.settings().records(class)
    }
}

/// Returns a warning if `views.sql` is missing or empty. `tracer` does not need that file, but a
/// notebook does.
pub(crate) fn missing_views_warning(root: &Directory) -> Option<String> {
    let size = rustix::fs::statat(root, VIEWS, rustix::fs::AtFlags::empty()).map(|it| it.st_size);
    matches!(size, Ok(0) | Err(rustix::io::Errno::NOENT))
        .then(|| format!("{} is missing or empty", root.show(VIEWS)))
}
