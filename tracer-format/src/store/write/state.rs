//! The manifest of a trace that is being written, from its first flush to its end or failure.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

use super::Writer;
use super::sync::sync_one;
use crate::schema::Nanos;
use crate::store::layout::{MANIFEST, PARTIAL, RESERVE, VIEWS, is_open_table};
use crate::store::manifest::{Cost, TraceState};

/// The most characters of a failure's cause that are kept.
const CAUSE_CHARS: usize = 1000;

impl Writer {
    pub(super) fn write_reserve_and_views(&mut self, views: &str) -> Result<()> {
        // JSON spends at most six bytes on a character; the rest is for the counts to grow into.
        let room = self.manifest.to_json()?.len() + 6 * CAUSE_CHARS + 2048;
        if self.reserve.is_none() {
            self.reserve = Some(self.write_file(RESERVE, &vec![b' '; room])?);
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

    /// Flushes for the last time and marks the trace complete. Unless it is a part, which its
    /// shelf syncs, it then survives a power failure.
    pub fn finish(&mut self, complete_until: Nanos, cost: &Cost) -> Result<()> {
        self.manifest.state = TraceState::Complete;
        self.seal(complete_until, cost)
    }

    pub(super) fn seal(&mut self, complete_until: Nanos, cost: &Cost) -> Result<()> {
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
            self.site.sync()?;
        }
        self.site.root().unlock();
        Ok(())
    }

    /// Drops what is unpublished and marks the trace failed. It needs no new block or inode.
    pub fn fail(&mut self, cause: &str) {
        if self.reserve.is_none() {
            return;
        }
        self.tables.iter_mut().for_each(super::TableWriter::abandon);
        self.manifest.state = TraceState::Failed;
        self.manifest.error = Some(cause.chars().take(CAUSE_CHARS).collect());
        if self.write_last_manifest(false).is_err() {
            // The old manifest stands, and readers see a recorder that was killed.
            self.reserve = None;
            let _ = self.site.root().remove_file(RESERVE);
        }
        self.site.root().unlock();
    }

    fn write_last_manifest(&mut self, is_durable: bool) -> Result<()> {
        let (manifest, root) = (self.manifest_json()?, self.site.root());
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
            .filter(|table| !is_open_table(table.name()) || !is_complete && table.files() > 0);
        self.manifest.files = counted.map(|table| (table.name().into(), table.files())).collect();
        self.manifest.bytes = self.bytes();
        self.manifest.to_json()
    }

    fn write_file(&self, name: &str, contents: &[u8]) -> Result<File> {
        let root = self.site.root();
        let write = |mut file: File| {
            file.write_all(contents)
                .with_context(|| format!("cannot write {}", root.show(name)))?;
            Ok(file)
        };
        let written = root.create_file(name, self.site.owner()).and_then(write);
        written.inspect_err(|_| drop(root.remove_file(name)))
    }

    pub(super) fn replace_file(&self, name: &str, contents: &[u8]) -> Result<()> {
        self.write_file(PARTIAL, contents)?;
        let root = self.site.root();
        root.rename(PARTIAL, name).inspect_err(|_| drop(root.remove_file(PARTIAL)))
    }
}
