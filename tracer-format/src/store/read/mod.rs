//! Files in, rows out. A trace is someone else's data: nothing in it is trusted.

mod batches;
mod column;
mod damage;
mod dictionary;
mod file;
mod files;
pub(super) mod guard;
mod joined;
mod lineup;
mod listing;
mod location;
mod newest;
mod open;
mod parts;
mod rows;
mod salvage;
mod secrets;

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};

use self::damage::is_shortage;
pub(super) use self::damage::{gaps as damage_gaps, lost_tasks};
pub(super) use self::files::Files;
use self::joined::cast;
pub(super) use self::joined::reaches;
use self::listing::Listing;
use self::location::{Location, Parent};
use self::newest::newest;
use self::parts::Remarks;
use self::rows::RowReader;
use super::directory::Directory;
use super::layout::SeriesMember;
use super::manifest::{Description, Manifest, TraceState};
use crate::schema::{self, Gap, Nanos, Rows, Table, Task};

type Tables = BTreeMap<&'static str, Arc<Listing>>;

/// A trace, as it was when it was opened.
///
/// A damaged or missing file is no error. Its rows are left out, gaps stand for them, and
/// [`Self::damage`] names it.
#[derive(Debug)]
pub struct Trace {
    path: PathBuf,
    manifest: Manifest,
    live: bool,
    header: schema::Trace,
    source: Source,
    /// The directory of parts and incidents that was named, if one was.
    parent: Option<Arc<Parent>>,
    remarks: Remarks,
}

#[derive(Debug)]
enum Source {
    Files(Box<Files>),
    /// In order of time.
    Parts(Vec<Files>),
    Memory(Box<Rows>),
}

impl Trace {
    /// Opens `path`, or the newest trace in the current directory.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let path = path.map_or_else(|| newest(Path::new(".")), |path| Ok(path.into()))?;
        Self::open_from_part(&path, 0)
    }

    /// Of a directory of parts, it takes only those from that number on.
    pub fn open_from_part(path: &Path, first: u64) -> Result<Self> {
        let root = Directory::open(path)?;
        if parts::is_series(&root)? { parts::open(root, first) } else { Self::open_plain(root) }
    }

    fn open_plain(root: Directory) -> Result<Self> {
        root.pin();
        Files::open(Location::of(root)).map(Self::of_files)
    }

    /// For one that is to be replaced by its copy, so any damage is an error.
    pub(super) fn open_directory(root: Directory) -> Result<Self> {
        let trace = Self::open_plain(root)?;
        trace.verify()?;
        trace.damage().into_iter().next().map_or(Ok(trace), |damage| bail!(damage))
    }

    /// For a part that is to be replaced by its copy, in which open calls would be rows for good.
    pub(super) fn leave_open_calls_to(&mut self, next: Directory) {
        if let Source::Files(files) = &mut self.source
            && files.has_open_calls()
            && let Ok(next) = Files::open(Location::of(next))
        {
            files.leave_open_calls_to(&next);
        }
    }

    fn of_files(files: Files) -> Self {
        Self {
            path: files.location.path().into(),
            manifest: files.manifest.clone(),
            live: files.live,
            header: files.header.clone(),
            source: Source::Files(Box::new(files)),
            parent: None,
            remarks: Remarks::default(),
        }
    }

    /// A complete one that was never stored.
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
            parent: None,
            remarks: Remarks::default(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The directory of parts and incidents that it was opened as.
    pub fn directory(&self) -> Option<&Path> {
        self.parent.as_ref().map(|parent| parent.root.path())
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Whether a recorder was still writing it. If not, and its state is `Recording`, that recorder was killed.
    pub fn is_live(&self) -> bool {
        self.live
    }

    pub fn header(&self) -> &schema::Trace {
        &self.header
    }

    /// The pid of each recorder that said it, with the time up to which it recorded.
    pub fn recorders(&self) -> Vec<(i64, Nanos)> {
        let parts = self.stored().iter().map(|files| &files.manifest);
        let recorder = |manifest: &Manifest| {
            Some((manifest.settings().recorder_pid?, manifest.complete_until))
        };
        parts.chain([&self.manifest]).filter_map(recorder).collect()
    }

    /// What a directory of parts lacks as one trace, though nothing in it is damaged.
    pub fn left_out(&self) -> &[String] {
        &self.remarks.left_out
    }

    /// Each file or part that has been found to be damaged, missing or out of place.
    pub fn damage(&self) -> Vec<String> {
        let of_files = self.stored().iter().flat_map(Files::damage);
        self.remarks.damage.iter().cloned().chain(of_files).collect()
    }

    /// `None` unless it is a directory of parts.
    pub(super) fn parts(&self) -> Option<&[Files]> {
        if let Source::Parts(parts) = &self.source { Some(parts) } else { None }
    }

    pub(super) fn stored(&self) -> &[Files] {
        match &self.source {
            Source::Files(files) => std::slice::from_ref(&**files),
            Source::Parts(parts) => parts,
            Source::Memory(_) => &[],
        }
    }

    /// The names of the incidents in its directory, except the one that it may be.
    pub fn other_incidents(&self) -> Result<Vec<String>> {
        let names = self.parent.as_ref().map(|parent| parent.root.names()).transpose()?;
        let numbers = SeriesMember::Incident.among(&names.unwrap_or_default());
        let names = numbers.into_iter().map(|number| SeriesMember::Incident.name(number));
        Ok(names.filter(|name| self.parts().is_some() || !self.path.ends_with(name)).collect())
    }

    /// The traces of its directory that are no part of it: each earlier boot, and each incident.
    pub fn others(&self) -> Result<impl Iterator<Item = Result<Self>>> {
        let boots = self.remarks.earlier_boots.iter().filter_map(|numbers| {
            let (parent, mut remarks) = (self.parent.clone()?, Remarks::default());
            match parts::open_parts(&parent, numbers, &mut remarks) {
                Ok((parts, failure)) if parts.is_empty() => failure.map(Err),
                Ok((parts, _)) => Some(lineup::join(parent, parts, remarks)),
                Err(error) => Some(Err(error)),
            }
        });
        let incidents = (self.other_incidents()?.into_iter())
            .filter_map(|name| parts::member(self.parent.as_ref()?, &name).transpose());
        Ok(boots.chain(incidents.map(|files| files.map(Self::of_files))))
    }

    /// Checks every file's checksums, so that [`Self::damage`] and the gaps are complete.
    pub fn verify(&self) -> Result<()> {
        self.verify_within(None)
    }

    /// The same for the files that may have a row in the window. The rest are checked if they are read.
    pub fn verify_within(&self, window: Option<&Range<Nanos>>) -> Result<()> {
        let mut tables = self.stored().iter().flat_map(|files| files.tables.values());
        tables.try_for_each(|listing| listing.verify(window))
    }

    /// A table's rows, in the order written. What follows an error is of no use.
    ///
    /// `window` skips files and row groups in which no row touches it; rows outside it still come.
    pub fn rows<T: Table>(&self, window: Option<Range<Nanos>>) -> impl Iterator<Item = Result<T>> {
        let stored = match &self.source {
            Source::Files(files) => files.rows(window),
            Source::Parts(parts) => AnyRows::Other(joined::rows(parts, window)),
            Source::Memory(rows) => AnyRows::Other(Box::new(rows.of().iter().cloned().map(Ok))),
        };
        // These come last, since reading the stored rows may find more damage.
        let files = iter::once(self.stored());
        match T::INFO.name {
            name if name == Gap::INFO.name => {
                let gaps = files.flatten().flat_map(damage_gaps).map(Ok);
                AnyRows::Other(Box::new(stored.chain(cast(gaps))))
            }
            name if name == Task::INFO.name => {
                let tasks = files.flat_map(|files| match lost_tasks(files) {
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

/// Spares a plain trace a call through a pointer for each row.
pub(super) enum AnyRows<'a, T> {
    Direct(RowReader<'a, T>),
    Other(joined::Boxed<'a, T>),
}

impl<T: Table> Iterator for AnyRows<'_, T> {
    type Item = Result<T>;

    #[inline]
    fn next(&mut self) -> Option<Result<T>> {
        match self {
            Self::Direct(rows) => rows.next(),
            Self::Other(rows) => rows.next(),
        }
    }
}
