//! The files of one table, checked against the manifest.

use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::file::ParquetFile;
use crate::schema::Nanos;
use crate::store::directory::Directory;
use crate::store::layout::{FileName, MANIFEST, touches};
use crate::store::manifest::{Manifest, TraceState};

#[derive(Clone, Debug)]
pub struct Listing {
    /// That of the trace. A directory of parts has too many tables to keep each open.
    root: Arc<Directory>,
    table: &'static str,
    names: Vec<OsString>,
    /// What the checksums begin with. `None` where the manifest counts no files, as in a trace that
    /// another program wrote.
    trace_id: Option<String>,
}

impl Listing {
    pub fn take(root: &Arc<Directory>, table: &'static str, manifest: &Manifest) -> Result<Self> {
        let mut names = root.child(table)?.names()?;
        names.retain(|name| {
            !name.as_encoded_bytes().starts_with(b".")
                && name.as_encoded_bytes().ends_with(b".parquet")
        });
        let counted = manifest.files.get(table).copied();
        let mut listing = Self {
            root: root.clone(),
            table,
            names,
            trace_id: counted.map(|_| manifest.trace_id.clone()),
        };
        if let Some(counted) = counted {
            listing.check_count(counted, manifest.state)?;
        }
        ensure!(!listing.names.is_empty(), "{} is missing", listing.show("*.parquet"));
        Ok(listing)
    }

    fn check_count(&mut self, counted: u64, state: TraceState) -> Result<()> {
        let mut found = 0;
        for name in &self.names {
            match name.to_str().and_then(FileName::parse).map(|name| name.sequence) {
                // A listing can miss a file that appears during it, and yet see the next.
                Some(sequence)
                    if sequence > found && (found < counted || state == TraceState::Recording) =>
                {
                    break;
                }
                Some(sequence)
                    if sequence == found && (found < counted || state == TraceState::Recording) =>
                {
                    found += 1
                }
                _ => bail!(
                    "{} is not one of the files that {MANIFEST} counts; move it out of the trace",
                    self.show(name)
                ),
            }
        }
        let missing = self.show(format!("{found:010}-*.parquet"));
        ensure!(
            found >= counted,
            "{missing} is missing: {MANIFEST} counts {counted} files there; copy the whole trace again"
        );
        self.names.truncate(found as usize);
        Ok(())
    }

    fn name(&self, index: usize) -> Option<FileName> {
        FileName::parse(self.names.get(index)?.to_str()?)
    }

    /// Whether the file's name shows that it has no row in the window.
    pub fn misses(&self, index: usize, window: &Range<Nanos>) -> bool {
        let span = self.trace_id.as_ref().and_then(|_| self.name(index)?.span());
        span.is_some_and(|span| !touches(span, window))
    }

    /// `None` after the last.
    pub fn open(&self, index: usize) -> Option<Result<ParquetFile>> {
        let name = self.names.get(index)?;
        let is_intact = self.trace_id.as_ref().map(|trace_id| {
            move |footer: &[u8]| {
                self.name(index)
                    .is_some_and(|name| name == name.signed(trace_id, self.table, footer))
            }
        });
        Some(self.root.child(self.table).and_then(|table| table.open_file(name)).and_then(|file| {
            super::guard::contain(|| ParquetFile::open(file, is_intact))
                .with_context(|| self.unreadable(index))
        }))
    }

    fn show(&self, name: impl AsRef<Path>) -> String {
        self.root.show(Path::new(self.table).join(name))
    }

    pub fn names(&self) -> &[OsString] {
        &self.names
    }

    pub fn verify(&self) -> Result<()> {
        for (index, file) in (0..).map_while(|index| self.open(index)).enumerate() {
            file?.verify().with_context(|| self.unreadable(index))?;
        }
        Ok(())
    }

    pub fn unreadable(&self, index: usize) -> String {
        format!("cannot read {}", self.show(self.names.get(index).cloned().unwrap_or_default()))
    }
}
