//! Flushes, finishes or fails a trace, and writes the manifest that says so.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

use super::Writer;
use crate::schema::Nanos;
use crate::store::layout::{MANIFEST, PARTIAL, RESERVE, VIEWS, is_open_table};
use crate::store::manifest::{Cost, TraceState};
use crate::store::write::sync::sync_one;
use crate::store::write::table::TableWriter;

/// The manifest keeps at most this many characters of a failure's cause.
const MAX_CAUSE_CHARS: usize = 1000;

impl Writer {
    pub(crate) fn write_reserve_and_views(&mut self, views: &str) -> Result<()> {
        // The reserved file must fit the manifest with a failure's cause. JSON takes at most six
        // bytes for a character, and the rest lets the counts grow.
        let size = self.manifest.to_json()?.len() + 6 * MAX_CAUSE_CHARS + 2048;
        if self.reserve.is_none() {
            self.reserve = Some(self.write_file(RESERVE, &vec![b' '; size])?);
        }
        self.replace_file(VIEWS, views.as_bytes())
    }

    /// Publishes every row, then a manifest that says so.
    pub fn flush(&mut self, complete_until: Nanos, cost: &Cost) -> Result<()> {
        if let Some(syncer) = self.syncer.take_if(|syncer| syncer.has_failed()) {
            syncer.finish()?;
        }
        self.publish()?;
        (self.manifest.complete_until, self.manifest.cost) = (complete_until, *cost);
        let manifest = self.manifest_json()?;
        self.replace_file(MANIFEST, &manifest)
    }

    /// Flushes for the last time and marks the trace complete. The trace then survives a power
    /// failure, unless it is a part, which its `SeriesStore` syncs.
    pub fn finish(&mut self, complete_until: Nanos, cost: &Cost) -> Result<()> {
        self.manifest.state = TraceState::Complete;
        self.seal(complete_until, cost)
    }

    /// Publishes every row, writes the last manifest and unlocks the directory. The manifest keeps
    /// its current state, so the copy of an unfinished trace is unfinished too.
    pub(crate) fn seal(&mut self, complete_until: Nanos, cost: &Cost) -> Result<()> {
        self.publish()?;
        (self.manifest.complete_until, self.manifest.cost) = (complete_until, *cost);
        let is_durable = self.syncer.is_some();
        if let Some(syncer) = self.syncer.take() {
            self.tables.iter().for_each(|table| syncer.add(table.name()));
            [VIEWS, "."].into_iter().for_each(|name| syncer.add(name));
            syncer.finish()?;
        }
        self.write_last_manifest(is_durable)?;
        if is_durable {
            self.remove_open_tables();
            self.output_dir.sync()?;
        }
        self.output_dir.root().unlock();
        Ok(())
    }

    /// Drops the unpublished rows and marks the trace failed. This needs no new block or inode, so
    /// it works on a full disk.
    pub fn fail(&mut self, cause: &str) {
        if self.reserve.is_none() {
            return;
        }
        self.tables.iter_mut().for_each(TableWriter::abandon);
        self.manifest.state = TraceState::Failed;
        self.manifest.error = Some(cause.chars().take(MAX_CAUSE_CHARS).collect());
        if self.write_last_manifest(false).is_err() {
            // The old manifest stays, so to readers the recorder appears to have been killed.
            self.reserve = None;
            let _ = self.output_dir.root().remove_file(RESERVE);
        }
        self.output_dir.root().unlock();
    }

    /// Writes the manifest into the reserved file, and renames that into place.
    fn write_last_manifest(&mut self, is_durable: bool) -> Result<()> {
        let manifest = self.manifest_json()?;
        let root = self.output_dir.root();
        let reserve = self.reserve.as_ref().context("the trace has ended")?;
        let written = reserve.write_all_at(&manifest, 0);
        (written.and_then(|()| reserve.set_len(manifest.len() as u64)))
            .with_context(|| format!("cannot write {}", root.show(MANIFEST)))?;
        if is_durable {
            sync_one(root, RESERVE)?;
        }
        root.rename(RESERVE, MANIFEST)?;
        self.reserve = None;
        Ok(())
    }

    fn manifest_json(&mut self) -> Result<Vec<u8>> {
        let is_complete = self.manifest.state == TraceState::Complete;
        let counted = self
            .tables
            .iter()
            .filter(|table| !is_open_table(table.name()) || !is_complete && table.file_count() > 0);
        self.manifest.files =
            counted.map(|table| (table.name().into(), table.file_count())).collect();
        self.manifest.bytes = self.bytes();
        self.manifest.to_json()
    }

    fn write_file(&self, name: &str, contents: &[u8]) -> Result<File> {
        let root = self.output_dir.root();
        let write = |mut file: File| {
            file.write_all(contents)
                .with_context(|| format!("cannot write {}", root.show(name)))?;
            Ok(file)
        };
        let written = root.create_file(name, self.output_dir.owner()).and_then(write);
        written.inspect_err(|_| drop(root.remove_file(name)))
    }

    /// Replaces the file `name` atomically.
    pub(crate) fn replace_file(&self, name: &str, contents: &[u8]) -> Result<()> {
        self.write_file(PARTIAL, contents)?;
        let root = self.output_dir.root();
        root.rename(PARTIAL, name).inspect_err(|_| drop(root.remove_file(PARTIAL)))
    }
}
