//! [`Trace`], through which every reader gets its rows.

use std::iter;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::any_rows::{AnyRows, cast};
use super::damage::{damage_gaps, lost_tasks};
use super::location::{Location, SeriesDir};
use super::newest::newest;
use super::parts::{self, Members, SeriesWarnings};
use super::stored::StoredTrace;
use super::{joined, select_parts};
use crate::schema::{self, Gap, Nanos, Rows, Table, Task};
use crate::store::directory::Directory;
use crate::store::layout::SeriesMember;
use crate::store::manifest::{Description, Manifest, TraceState};

/// A trace, as it was when it was opened.
///
/// A damaged or missing file is not an error. Its rows are left out, gaps cover their time, and
/// [`Self::damage`] names the file.
#[derive(Debug)]
pub struct Trace {
    path: PathBuf,
    manifest: Manifest,
    live: bool,
    header: schema::Trace,
    source: Source,
    /// The directory of the series, if the trace was opened as a series.
    series: Option<Arc<SeriesDir>>,
    warnings: SeriesWarnings,
}

#[derive(Debug)]
enum Source {
    Single(Box<StoredTrace>),
    /// The parts of a series, sorted by time.
    Parts(Vec<StoredTrace>),
    Memory(Box<Rows>),
}

impl Trace {
    /// Opens `path`, or the newest trace in the current directory.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let path = path.map_or_else(|| newest(Path::new(".")), |path| Ok(path.into()))?;
        Self::open_from_part(&path, 0)
    }

    /// Opens `path`. If that is a series, only the parts from number `first` on are read.
    pub fn open_from_part(path: &Path, first: u64) -> Result<Self> {
        let root = Directory::open(path)?;
        if !parts::is_series(&root)? {
            return Self::open_plain(root);
        }
        let series = SeriesDir::new(root);
        match parts::open(&series, first)? {
            (Members::Parts(parts), warnings) => Self::of_parts(series, parts, warnings),
            (Members::Incident(stored_trace), warnings) => {
                Ok(Self { series: Some(series), warnings, ..Self::of_stored(*stored_trace) })
            }
        }
    }

    fn open_plain(root: Directory) -> Result<Self> {
        root.pin();
        StoredTrace::open(Location::of(root)).map(Self::of_stored)
    }

    /// Opens a trace that is about to be replaced by its copy, so any damage is an error.
    pub(crate) fn open_undamaged(root: Directory) -> Result<Self> {
        let trace = Self::open_plain(root)?;
        trace.verify()?;
        trace.damage().into_iter().next().map_or(Ok(trace), |damage| bail!(damage))
    }

    /// Drops the open calls and requests of a part if its recording continued in `next`, where they
    /// get their rows. A compact copy of the part would otherwise keep them permanently.
    pub(crate) fn defer_whole_rows_to(&mut self, next: Directory) {
        if let Source::Single(stored_trace) = &mut self.source
            && stored_trace.has_open_whole_rows()
            && let Ok(next) = StoredTrace::open(Location::of(next))
        {
            stored_trace.defer_whole_rows_to(&next);
        }
    }

    fn of_parts(
        series: Arc<SeriesDir>,
        parts: Vec<StoredTrace>,
        mut warnings: SeriesWarnings,
    ) -> Result<Self> {
        let parts = select_parts::select(parts, &mut warnings)?;
        let (first, last) = parts.first().zip(parts.last()).context("there are no parts")?;
        Ok(Self {
            path: series.root.path().into(),
            manifest: select_parts::joined_manifest(&parts, last),
            live: last.live || series.root.is_locked(),
            header: first.header.clone(),
            source: Source::Parts(parts),
            series: Some(series),
            warnings,
        })
    }

    fn of_stored(stored_trace: StoredTrace) -> Self {
        Self {
            path: stored_trace.location.path().into(),
            manifest: stored_trace.manifest.clone(),
            live: stored_trace.live,
            header: stored_trace.header.clone(),
            source: Source::Single(Box::new(stored_trace)),
            series: None,
            warnings: SeriesWarnings::default(),
        }
    }

    /// Returns a complete trace of rows that are only in memory.
    pub fn of_rows(
        header: schema::Trace,
        end: Nanos,
        description: Description,
        rows: Rows,
    ) -> Self {
        let manifest = Manifest::new(header.recording_id.to_string(), end, description);
        Self {
            path: PathBuf::new(),
            manifest: Manifest { state: TraceState::Complete, ..manifest },
            live: false,
            header,
            source: Source::Memory(Box::new(rows)),
            series: None,
            warnings: SeriesWarnings::default(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the directory of the series, if the trace was opened as a series.
    pub fn directory(&self) -> Option<&Path> {
        self.series.as_ref().map(|series| series.root.path())
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Returns whether a recorder was still writing the trace. If not, and its state is
    /// `Recording`, that recorder was killed.
    pub fn is_live(&self) -> bool {
        self.live
    }

    pub fn header(&self) -> &schema::Trace {
        &self.header
    }

    /// Returns the pid of each recorder that stored it in a manifest, with the time up to which it
    /// recorded.
    pub fn recorders(&self) -> Vec<(i64, Nanos)> {
        let parts = self.stored().iter().map(|stored_trace| &stored_trace.manifest);
        let recorder = |manifest: &Manifest| {
            Some((manifest.settings().recorder_pid?, manifest.complete_until))
        };
        parts.chain([&self.manifest]).filter_map(recorder).collect()
    }

    /// Returns messages about what a series lacks when it is read as one trace, although nothing in
    /// it is damaged.
    pub fn left_out(&self) -> &[String] {
        &self.warnings.left_out
    }

    /// Returns a message for each file or part that has been found to be damaged, missing or out of
    /// place.
    pub fn damage(&self) -> Vec<String> {
        let of_files = self.stored().iter().flat_map(StoredTrace::damage);
        self.warnings.damage.iter().cloned().chain(of_files).collect()
    }

    /// Returns the parts, or `None` unless the trace is joined from parts.
    pub(crate) fn parts(&self) -> Option<&[StoredTrace]> {
        if let Source::Parts(parts) = &self.source { Some(parts) } else { None }
    }

    /// Returns the directories that the rows come from: one for a plain trace, or one for each
    /// part.
    pub(crate) fn stored(&self) -> &[StoredTrace] {
        match &self.source {
            Source::Single(stored_trace) => std::slice::from_ref(&**stored_trace),
            Source::Parts(parts) => parts,
            Source::Memory(_) => &[],
        }
    }

    /// Returns the names of the incidents in the series, except the one that this trace may itself
    /// be.
    pub fn other_incidents(&self) -> Result<Vec<String>> {
        let names = self.series.as_ref().map(|series| series.root.names()).transpose()?;
        let numbers = SeriesMember::Incident.numbers_in(&names.unwrap_or_default());
        let names = numbers.into_iter().map(|number| SeriesMember::Incident.name(number));
        Ok(names.filter(|name| self.parts().is_some() || !self.path.ends_with(name)).collect())
    }

    /// Opens the traces of the series that this one does not include: one for each earlier boot,
    /// and each incident.
    pub fn others(&self) -> Result<impl Iterator<Item = Result<Self>>> {
        let boots = self.warnings.earlier_boots.iter().filter_map(|numbers| {
            let series = self.series.clone()?;
            let mut warnings = SeriesWarnings::default();
            match parts::open_parts(&series, numbers, &mut warnings) {
                Ok((parts, failure)) if parts.is_empty() => failure.map(Err),
                Ok((parts, _)) => Some(Self::of_parts(series, parts, warnings)),
                Err(error) => Some(Err(error)),
            }
        });
        let incidents = (self.other_incidents()?.into_iter())
            .filter_map(|name| parts::open_member(self.series.as_ref()?, &name).transpose());
        Ok(boots.chain(incidents.map(|stored_trace| stored_trace.map(Self::of_stored))))
    }

    /// Checks every file's checksums, so that [`Self::damage`] and the gaps are complete.
    pub fn verify(&self) -> Result<()> {
        self.verify_within(None)
    }

    /// Verifies only the files that may have a row in the window. The rest are verified if they are
    /// read.
    pub fn verify_within(&self, window: Option<&Range<Nanos>>) -> Result<()> {
        let mut tables = self.stored().iter().flat_map(|stored_trace| stored_trace.tables.values());
        tables.try_for_each(|listing| listing.verify(window))
    }

    /// Returns a table's rows, in the order in which they were written. Stop at the first error.
    ///
    /// `window` skips the files and row groups in which no row touches it. Rows outside the window
    /// can still be returned.
    pub fn rows<T: Table>(&self, window: Option<Range<Nanos>>) -> impl Iterator<Item = Result<T>> {
        let stored = match &self.source {
            Source::Single(stored_trace) => stored_trace.rows(window),
            Source::Parts(parts) => AnyRows::Other(joined::rows(parts, window)),
            Source::Memory(rows) => AnyRows::Other(Box::new(rows.of().iter().cloned().map(Ok))),
        };
        // The gaps and tasks that stand for damage come last, since reading the stored rows may
        // find more damage.
        let lazily = iter::once(self.stored());
        match T::INFO.name {
            name if name == Gap::INFO.name => {
                let gaps = lazily.flatten().flat_map(damage_gaps).map(Ok);
                AnyRows::Other(Box::new(stored.chain(cast(gaps))))
            }
            name if name == Task::INFO.name => {
                let tasks = lazily.flat_map(|all| match lost_tasks(all) {
                    Ok(tasks) => Vec::from_iter(tasks.into_iter().map(Ok)),
                    Err(error) => vec![Err(error)],
                });
                AnyRows::Other(Box::new(stored.chain(cast(tasks))))
            }
            name if name == schema::Trace::INFO.name => {
                AnyRows::Other(cast(iter::once(Ok(self.header.clone()))))
            }
            _ => stored,
        }
    }
}
