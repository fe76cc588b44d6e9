//! Files in, rows out. A trace is someone else's data: nothing in it is trusted.

mod column;
mod file;
pub(super) mod guard;
mod listing;
mod rows;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use self::listing::Listing;
use self::rows::RowReader;
use super::directory::{Directory, show};
use super::layout::{MANIFEST, RESERVE, publication_order};
use super::manifest::{Manifest, TraceState};
use crate::schema::{self, Nanos, Table};

/// A trace, as it was when it was opened.
#[derive(Debug)]
pub struct Trace {
    root: Directory,
    manifest: Manifest,
    live: bool,
    header: schema::Trace,
    tables: BTreeMap<&'static str, Listing>,
}

impl Trace {
    /// Opens `path`, or the newest trace in the current directory.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let root =
            Directory::open(&path.map_or_else(|| newest(Path::new(".")), |path| Ok(path.into()))?)?;
        if root.kind(MANIFEST).is_none() {
            let (path, manifest) = (show(root.path()), root.show(MANIFEST));
            ensure!(
                root.kind(RESERVE).is_none(),
                "{manifest} is missing: the recording has not begun, or was killed before it did"
            );
            bail!(
                "{path} is not a trace: {manifest} is missing. Name a directory that `tracer record` wrote"
            );
        }
        // The lock first: a recorder that finishes in between must not pass for a killed one.
        let locked = root.is_locked();
        let manifest = Manifest::read(&root)?;
        // Users of ids before the tables that define them, so that every id listed is defined.
        let tables: BTreeMap<_, _> = (publication_order().iter().rev())
            .map(|table| Ok((table.name, Listing::take(&root, table.name, &manifest)?)))
            .collect::<Result<_>>()?;
        let name = schema::Trace::INFO.name;
        let header = RowReader::<schema::Trace>::new(tables.get(name), None).next();
        let header = header.with_context(|| format!("{} has no rows", root.show(name)))??;
        ensure!(
            manifest.complete_until >= header.ts,
            "{} is damaged: complete_until lies before the start of the trace",
            root.show(MANIFEST)
        );
        Ok(Self {
            live: locked && manifest.state == TraceState::Recording,
            root,
            manifest,
            header,
            tables,
        })
    }

    pub fn path(&self) -> &Path {
        self.root.path()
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

    /// Checks every file's checksums, for a caller that has another program read them.
    pub fn verify(&self) -> Result<()> {
        self.tables.values().try_for_each(Listing::verify)
    }

    /// A table's rows, in the order written. It ends after an error.
    ///
    /// `window` skips row groups in which no row touches it; rows outside it still come.
    pub fn rows<T: Table>(&self, window: Option<Range<Nanos>>) -> impl Iterator<Item = Result<T>> {
        RowReader::new(self.tables.get(T::INFO.name), window)
    }
}

/// The trace in `directory` whose manifest was written last, or `directory` if it is one itself.
fn newest(directory: &Path) -> Result<PathBuf> {
    let written = |path: PathBuf| {
        // Browser extensions and the like have a manifest.json too.
        path.join(schema::Trace::INFO.name).is_dir().then_some(())?;
        Some((path.join(MANIFEST).metadata().ok()?.modified().ok()?, path))
    };
    let names = Directory::open(directory)?.names()?;
    let paths =
        names.iter().map(|name| if directory == "." { name.into() } else { directory.join(name) });
    let found = paths.filter_map(written).max().or_else(|| written(directory.into()));
    Ok(found.context("there is no trace in the current directory; name one, or make one with `tracer record`")?.1)
}
