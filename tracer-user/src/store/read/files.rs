//! One directory with a manifest and tables.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::listing::Listing;
use super::rows::RowReader;
use crate::schema::{self, Nanos, Table};
use crate::store::directory::{Directory, show};
use crate::store::layout::{MANIFEST, RESERVE, publication_order};
use crate::store::manifest::{Manifest, TraceState};

#[derive(Debug)]
pub struct Files {
    pub root: Arc<Directory>,
    pub manifest: Manifest,
    pub live: bool,
    pub header: schema::Trace,
    pub tables: BTreeMap<&'static str, Listing>,
}

impl Files {
    pub fn open(root: Directory) -> Result<Self> {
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
        let (locked, root) = (root.is_locked(), Arc::new(root));
        let manifest = Manifest::read(&root)?;
        // Users of ids before the tables that define them, so that every id listed is defined.
        let tables: BTreeMap<_, _> = (publication_order(manifest.role.part.is_some()).iter().rev())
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
        let live = locked && manifest.state == TraceState::Recording;
        Ok(Self { root, manifest, live, header, tables })
    }

    pub fn rows<T: Table>(&self, window: Option<Range<Nanos>>) -> RowReader<'_, T> {
        RowReader::new(self.tables.get(T::INFO.name), window)
    }
}
