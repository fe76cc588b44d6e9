//! One directory with a manifest and tables.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, bail, ensure};
use tempfile::TempPath;

use super::listing::Listing;
use super::location::Location;
use super::rows::RowReader;
use super::{AnyRows, Tables, is_shortage, open, salvage, secrets};
use crate::mask::Argv;
use crate::schema::{self, Class, Clock, Nanos, OpenCall, Table, TableInfo, WholeWait};
use crate::store::directory::{Directory, show};
use crate::store::layout::{
    MANIFEST, RESERVE, VIEWS, all_tables, is_open_table, publication_order,
};
use crate::store::manifest::{Manifest, NewerFormat, TraceState};

#[derive(Debug)]
pub struct Files {
    pub location: Arc<Location>,
    pub manifest: Manifest,
    pub live: bool,
    /// How its files keep arguments. If they do not say, those are masked as they are read.
    pub argv: Option<Argv>,
    /// What DuckDB reads in place of an `execs` that holds secrets.
    pub masked_execs: OnceLock<TempPath>,
    pub header: schema::Trace,
    /// If not, `header` has only its `ts`.
    pub has_header: bool,
    pub tables: Tables,
    /// What is wrong outside the tables.
    pub faults: Vec<String>,
}

impl Files {
    pub fn open(location: Location) -> Result<Self> {
        let (root, location) = (location.open()?, Arc::new(location));
        if root.kind(MANIFEST).is_none() {
            let (path, manifest) = (show(root.path()), root.show(MANIFEST));
            ensure!(
                root.kind(RESERVE).is_none(),
                "{manifest} is missing: the recording has not begun, or was killed before it did"
            );
            ensure!(
                root.kind(schema::Trace::INFO.name).is_some(),
                "{path} is not a trace: {manifest} is missing. Name a directory that `tracer record` wrote"
            );
        }
        // The lock first: a recorder that finishes in between must not pass for a killed one.
        let locked = root.is_locked();
        let error = match Manifest::read(&root).and_then(|it| Self::with(&location, it, locked)) {
            Err(error) if !is_shortage(&error) && !error.is::<NewerFormat>() => error,
            files => return files,
        };
        let mut files = salvage::manifest(&location)
            .and_then(|manifest| Self::with(&location, manifest, locked));
        if let Ok(files) = &mut files {
            let end = salvage::extent(&files.tables)?.map_or(Nanos::MIN, |(_, end)| end);
            files.manifest.complete_until = end.max(files.header.ts);
            files.faults.push(format!("{error:#}; the tables are read without it"));
        }
        files.map_err(|other| if is_shortage(&other) { other } else { error })
    }

    fn with(location: &Arc<Location>, mut manifest: Manifest, locked: bool) -> Result<Self> {
        let argv = manifest.settings.as_mut().and_then(secrets::mask_settings);
        let live = locked && manifest.state == TraceState::Recording;
        let (root, is_part) = (location.open()?, manifest.role.part.is_some());
        let damaged = |why: &str| anyhow!("{} is damaged: {why}", location.show(MANIFEST));
        if !is_part && manifest.files.contains_key(WholeWait::INFO.name) {
            bail!(damaged("it counts the files of a part, and has no key `part`"));
        }
        // Users of ids before the tables that define them, so that every id listed is defined.
        let open = all_tables()
            .filter(|it| is_open_table(it.name) && manifest.files.contains_key(it.name));
        let tables: Tables = (publication_order(is_part).into_iter().chain(open).rev())
            .map(|it| Ok((it.name, Arc::new(Listing::take(location, it, &manifest, live)?))))
            .collect::<Result<_>>()?;
        let (traces, clocks) = (&tables[schema::Trace::INFO.name], &tables[Clock::INFO.name]);
        let stored = RowReader::<schema::Trace>::new(Some(traces), None).next().transpose()?;
        let has_header = stored.is_some();
        let header = match (stored, traces.faults().next()) {
            (Some(header), _) => header,
            (None, None) => bail!("{} has no rows", location.show(traces.table.name)),
            (None, Some(fault)) => {
                // Under the wrong `trace_id`, every file fails its checksum.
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
        let faults = Vec::from_iter(lost_views(&root).filter(|_| !manifest.files.is_empty()));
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

    pub fn rows<T: Table>(&self, window: Option<Range<Nanos>>) -> AnyRows<'_, T> {
        if let Some(rows) = open::rows(self, window.clone()) {
            return AnyRows::Other(rows);
        }
        let stored = RowReader::new(self.tables.get(T::INFO.name), window);
        AnyRows::Direct(stored.masking(self.argv.is_none()))
    }

    pub fn has_open_calls(&self) -> bool {
        self.tables.contains_key(OpenCall::INFO.name)
    }

    /// The calls that were open in a part get their rows later, if its recording went on.
    pub fn leave_open_calls_to(&mut self, next: &Self) {
        if self.has_header
            && next.has_header
            && self.header.recording_id == next.header.recording_id
        {
            self.tables.remove(OpenCall::INFO.name);
        }
    }

    /// All that has been found to be wrong so far.
    pub fn damage(&self) -> impl Iterator<Item = String> {
        let of_tables = self.tables.values().flat_map(|listing| listing.faults());
        self.faults.iter().cloned().chain(of_tables.map(|fault| fault.message))
    }

    pub fn lacks_rows_of(&self, table: &TableInfo) -> bool {
        self.tables.get(table.name).is_some_and(|listing| listing.lacks_rows())
    }

    /// Whether its recorder was told to record that class. `None` if the manifest does not say.
    pub fn records(&self, class: Class) -> Option<bool> {
        self.manifest.settings().records(class)
    }
}

/// No reader here needs that file, but a notebook does.
pub fn lost_views(root: &Directory) -> Option<String> {
    let size = rustix::fs::statat(root, VIEWS, rustix::fs::AtFlags::empty()).map(|it| it.st_size);
    matches!(size, Ok(0) | Err(rustix::io::Errno::NOENT))
        .then(|| format!("{} is missing or empty", root.show(VIEWS)))
}
