//! Rows in, whole files out.

mod chunk;
mod copy;
mod destination;
mod encode;
mod encoders;
mod entries;
mod file;
mod group;
mod resolve;
mod rewrite;
mod series;
mod shelf;
mod site;
mod table;

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;

use anyhow::{Context, Result};
use rustix::rand::{GetRandomFlags, getrandom};

pub use self::destination::Destination;
use self::encoders::Encoders;
#[cfg(test)]
pub use self::file::field;
pub use self::rewrite::Edit;
pub use self::series::Series;
pub use self::shelf::{Shelf, Stored};
use self::site::Site;
use self::table::TableWriter;
use super::layout::{MANIFEST, PARTIAL, RESERVE, VIEWS, publication_order};
use super::manifest::{Cost, Description, Manifest, TraceState};
use super::socket::Socket;
use crate::schema::{self, Nanos, Rows, Sink, Table};

/// A file is published once it is this large,
pub const FILE_BYTES: u64 = 16 << 20;
/// or has this many row groups, whose descriptions stay in memory until then.
pub const FILE_GROUPS: usize = 64;
/// The same in a compact copy. It keeps the footer well under what readers accept.
const COMPACT_GROUPS: usize = 4096;
/// The most rows in a row group.
pub const GROUP_ROWS: usize = 32 << 10;
/// When the rows in memory take more than this, the largest table's become a row group early.
const BUFFERED_BYTES: usize = 6 << 20;
/// Rows are turned into columns this many at a time, which stay in the CPU's cache meanwhile.
const STRIDE: usize = 256;
/// The most characters of a failure's cause that are kept.
const CAUSE_CHARS: usize = 1000;

/// How a table is split into files.
#[derive(Clone, Copy, PartialEq)]
enum Files {
    /// Small ones, from an empty first one on, so that the trace reads at any moment.
    Rolling,
    /// As few as can be.
    Compact,
}

/// Writes one trace. After an error, call [`Self::fail`] or [`Self::discard`].
pub struct Writer {
    /// In publication order.
    tables: Vec<TableWriter>,
    files: Files,
    encoders: Encoders,
    manifest: Manifest,
    reserve: Option<File>,
    site: Site,
}

/// For a trace or a recording.
pub fn random_id() -> Result<String> {
    let mut random = [0; 16];
    getrandom(&mut random, GetRandomFlags::empty()).context("cannot draw a random id")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(random)))
}

impl Writer {
    /// Makes a trace with no rows but `header`. Its manifest appears at the first [`Self::flush`].
    pub fn create(
        destination: Destination,
        header: schema::Trace,
        description: Description,
    ) -> Result<Self> {
        let manifest = Manifest::new(random_id()?, header.ts, description);
        Self::with_manifest(destination, header, manifest, Files::Rolling)
    }

    /// The same for one that nobody reads before [`Self::finish`]. It gets one file a table.
    pub fn create_compact(
        destination: Destination,
        header: schema::Trace,
        description: Description,
    ) -> Result<Self> {
        let manifest = Manifest::new(random_id()?, header.ts, description);
        Self::with_manifest(destination, header, manifest, Files::Compact)
    }

    fn with_manifest(
        destination: Destination,
        header: schema::Trace,
        manifest: Manifest,
        files: Files,
    ) -> Result<Self> {
        let mut writer = Self::without_tables(Site::claim(destination)?, manifest, files)?;
        match writer.lay_out(header) {
            Ok(()) => Ok(writer),
            Err(error) => {
                writer.discard();
                Err(error)
            }
        }
    }

    fn without_tables(site: Site, manifest: Manifest, files: Files) -> Result<Self> {
        let manifest = Manifest { compact: files == Files::Compact, ..manifest };
        Ok(Self {
            tables: Vec::new(),
            files,
            encoders: Encoders::new()?,
            manifest,
            reserve: None,
            site,
        })
    }

    fn write_reserve_and_views(&mut self, views: &str) -> Result<()> {
        // JSON spends at most six bytes on a character; the rest is for the counts to grow into.
        let room = self.manifest.to_json()?.len() + 6 * CAUSE_CHARS + 2048;
        self.reserve = Some(self.write_file(RESERVE, &vec![b' '; room])?);
        self.replace_file(VIEWS, views.as_bytes())
    }

    fn lay_out(&mut self, header: schema::Trace) -> Result<()> {
        self.write_reserve_and_views(&super::views::views())?;
        for info in publication_order(self.manifest.role.part.is_some()) {
            self.tables.push(TableWriter::create(&self.site, info, &self.manifest.trace_id)?);
        }
        self.accept(&[header])?;
        if self.files == Files::Rolling { self.publish() } else { Ok(()) }
    }

    /// An id's row must come no later than in the same `Rows` as its first use.
    pub fn append(&mut self, rows: &Rows) -> Result<()> {
        rows.show_to(self)?;
        match self.files {
            // Only here, with every table's rows taken, is no id missing.
            Files::Rolling if self.tables.iter().any(TableWriter::is_full) => self.publish(),
            Files::Rolling => Ok(()),
            // A copy has no manifest, and so no reader, until it is whole.
            Files::Compact => (self.tables.iter_mut())
                .filter(|table| table.groups() >= COMPACT_GROUPS)
                .try_for_each(|table| table.publish(&mut self.encoders)),
        }
    }

    /// Publishes every row, then a manifest that says so.
    pub fn flush(&mut self, complete_until: Nanos, cost: &Cost) -> Result<()> {
        self.publish()?;
        self.manifest.complete_until = complete_until;
        self.manifest.cost = *cost;
        let manifest = self.manifest_json()?;
        self.replace_file(MANIFEST, &manifest)
    }

    /// Flushes for the last time and marks the trace complete.
    pub fn finish(&mut self, complete_until: Nanos, cost: &Cost) -> Result<()> {
        self.manifest.state = TraceState::Complete;
        self.seal(complete_until, cost)
    }

    fn seal(&mut self, complete_until: Nanos, cost: &Cost) -> Result<()> {
        self.flush(complete_until, cost)?;
        self.reserve = None;
        let _ = self.site.root().remove_file(RESERVE);
        self.site.root().unlock();
        Ok(())
    }

    /// Drops what is unpublished and marks the trace failed. It needs no new block or inode.
    pub fn fail(&mut self, cause: &str) {
        let Some(reserve) = self.reserve.take() else { return };
        self.tables.iter_mut().for_each(TableWriter::abandon);
        let _ = self.site.root().remove_file(PARTIAL);
        self.manifest.state = TraceState::Failed;
        self.manifest.error = Some(cause.chars().take(CAUSE_CHARS).collect());
        let written = self.manifest_json().and_then(|manifest| {
            reserve.write_all_at(&manifest, 0)?;
            // JSON allows the spaces that would remain.
            let _ = reserve.set_len(manifest.len() as u64);
            self.site.root().rename(RESERVE, MANIFEST)
        });
        if written.is_err() {
            // The old manifest stands, and readers see a recorder that was killed.
            let _ = self.site.root().remove_file(RESERVE);
        }
        self.site.root().unlock();
    }

    /// Removes all that [`Self::create`] made.
    pub fn discard(self) {
        drop(self.tables);
        self.site.remove();
    }

    pub fn id(&self) -> &str {
        &self.manifest.trace_id
    }

    /// For the next manifest.
    pub fn set_settings(&mut self, settings: serde_json::Value) {
        self.manifest.settings = settings;
    }

    pub fn listen(&self) -> Result<(Socket, UnixListener)> {
        Socket::listen(self.site.root().reopen()?, self.site.owner())
    }

    /// How many Parquet files are published.
    pub fn files(&self) -> u64 {
        self.tables.iter().map(TableWriter::files).sum()
    }

    /// The size of the Parquet files so far.
    pub fn bytes(&self) -> u64 {
        self.tables.iter().map(TableWriter::bytes).sum()
    }

    fn publish(&mut self) -> Result<()> {
        self.tables.iter_mut().try_for_each(|table| table.publish(&mut self.encoders))
    }

    fn manifest_json(&mut self) -> Result<Vec<u8>> {
        self.manifest.bytes = self.bytes();
        self.manifest.files =
            self.tables.iter().map(|table| (table.name().into(), table.files())).collect();
        self.manifest.to_json()
    }

    fn write_file(&self, name: &str, contents: &[u8]) -> Result<File> {
        let mut file = self.site.root().create_file(name, self.site.owner())?;
        file.write_all(contents)
            .with_context(|| format!("cannot write {}", self.site.root().show(name)))?;
        Ok(file)
    }

    fn replace_file(&self, name: &str, contents: &[u8]) -> Result<()> {
        self.write_file(PARTIAL, contents)?;
        self.site.root().rename(PARTIAL, name)
    }
}

impl Sink for Writer {
    fn accept<T: Table>(&mut self, rows: &[T]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let index = self
            .tables
            .iter()
            .position(|table| table.name() == T::INFO.name)
            .context("no such table")?;
        for stride in rows.chunks(STRIDE) {
            self.tables[index].push(stride, &mut self.encoders)?;
            if self.tables.iter().map(TableWriter::buffered).sum::<usize>() > BUFFERED_BYTES
                && let Some(largest) = self.tables.iter_mut().max_by_key(|table| table.buffered())
            {
                largest.spill(&mut self.encoders)?;
            }
        }
        Ok(())
    }
}
