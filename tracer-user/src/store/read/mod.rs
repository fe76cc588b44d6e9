//! Files in, rows out. A trace is someone else's data: nothing in it is trusted.

mod batches;
mod column;
mod dictionary;
mod file;
mod files;
pub(super) mod guard;
mod joined;
mod listing;
mod parts;
mod rows;

use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub(super) use self::files::Files;
use self::listing::Listing;
use self::rows::RowReader;
use super::directory::{Directory, show};
use super::layout::{MANIFEST, Member, VIEWS};
use super::manifest::{Description, Manifest, TraceState};
use crate::schema::{self, Nanos, Rows, Table};

/// A trace, as it was when it was opened.
#[derive(Debug)]
pub struct Trace {
    path: PathBuf,
    manifest: Manifest,
    live: bool,
    header: schema::Trace,
    source: Source,
    left_out: Vec<String>,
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
        let root = Directory::open(&path)?;
        if parts::is_series(&root) { parts::open(&root) } else { Self::open_directory(root) }
    }

    pub(super) fn open_directory(root: Directory) -> Result<Self> {
        root.pin();
        Files::open(root).map(Self::of_files)
    }

    fn of_files(files: Files) -> Self {
        Self {
            path: files.root.path().into(),
            manifest: files.manifest.clone(),
            live: files.live,
            header: files.header.clone(),
            source: Source::Files(Box::new(files)),
            left_out: Vec::new(),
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
            left_out: Vec::new(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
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

    /// What is missing from a directory of parts, and why.
    pub fn left_out(&self) -> &[String] {
        &self.left_out
    }

    /// `None` unless it is a directory of parts.
    pub(super) fn parts(&self) -> Option<&[Files]> {
        if let Source::Parts(parts) = &self.source { Some(parts) } else { None }
    }

    /// Checks every file's checksums, for a caller that has another program read them.
    pub fn verify(&self) -> Result<()> {
        let all = match &self.source {
            Source::Files(files) => std::slice::from_ref(&**files),
            Source::Parts(parts) => parts,
            Source::Memory(_) => &[],
        };
        all.iter().flat_map(|files| files.tables.values()).try_for_each(Listing::verify)
    }

    /// A table's rows, in the order written. What follows an error is of no use.
    ///
    /// `window` skips files and row groups in which no row touches it; rows outside it still come.
    pub fn rows<T: Table>(&self, window: Option<Range<Nanos>>) -> impl Iterator<Item = Result<T>> {
        match &self.source {
            Source::Files(files) => AnyRows::Direct(files.rows(window)),
            Source::Parts(parts) => AnyRows::Other(joined::rows(parts, window)),
            Source::Memory(rows) => AnyRows::Other(Box::new(rows.of().iter().cloned().map(Ok))),
        }
    }
}

/// Spares a plain trace a call through a pointer for each row.
enum AnyRows<'a, T> {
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

/// The trace in `directory` whose manifest was written last, or `directory` if it is one itself.
fn newest(directory: &Path) -> Result<PathBuf> {
    let written = |path: PathBuf| {
        // Browser extensions and the like have a manifest.json too.
        (path.join(schema::Trace::INFO.name).is_dir() || path.join(VIEWS).is_file())
            .then_some(())?;
        Some((path.join(MANIFEST).metadata().ok()?.modified().ok()?, path))
    };
    let here = Directory::open(directory)?;
    let is_series = parts::is_series(&here);
    if is_series && here.kind(MANIFEST).is_some() {
        return Ok(directory.into());
    }
    let names = here.names()?;
    let paths =
        names.iter().map(|name| if directory == "." { name.into() } else { directory.join(name) });
    let found = paths.clone().filter_map(written).max().or_else(|| written(directory.into()));
    // An older one would pass for the recording that was just made.
    let closed = |path: PathBuf| {
        let denied = path.join(MANIFEST).metadata().err()?.kind() == ErrorKind::PermissionDenied;
        let is_ours = path.file_name()?.as_encoded_bytes().starts_with(b"trace-");
        (denied && is_ours).then_some((path.metadata().ok()?.modified().ok()?, path))
    };
    if let Some((_, path)) = paths.filter_map(closed).max().filter(|it| Some(it) > found.as_ref()) {
        bail!("the newest trace, {}, belongs to another user; use sudo, or name one", show(&path));
    }
    // Parts that were copied here are read together.
    let is_part = |path: &Path| {
        !Member::Part
            .among(&Vec::from_iter(path.file_name().map(std::ffi::OsStr::to_owned)))
            .is_empty()
    };
    if is_series && found.as_ref().is_some_and(|(_, path)| is_part(path)) {
        return Ok(directory.into());
    }
    Ok(found.context("there is no trace in the current directory; name one, or make one with `tracer record`")?.1)
}
