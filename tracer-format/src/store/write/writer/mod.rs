//! [`Writer`], which writes one trace.
//!
//! This file creates the trace and hands rows to the writer of each table. `state` flushes and ends
//! the trace, `open_rows` records what is still open at a flush, and `copy` and `rewrite` fill a new
//! trace from an existing one. A writer knows nothing of the other members of a series.

mod copy;
mod open_rows;
mod rewrite;
mod state;

use std::fs::File;

use anyhow::{Context, Result};

use super::destination::Destination;
use super::encoders::Encoders;
use super::output_dir::OutputDir;
use super::space::{Space, Usage};
use super::sync::Syncer;
use super::table::TableWriter;
use crate::schema::{self, Rows, Sink, Table};
use crate::store::layout::{is_open_table, publication_order};
use crate::store::manifest::{Description, Manifest, random_id};
use crate::store::settings::Settings;
#[cfg(target_os = "linux")]
use crate::store::socket::Socket;
use crate::store::views::views;

/// A file of a compact copy is published once it has this many row groups, which keeps its footer
/// well under the size that readers accept.
const COMPACT_GROUPS: usize = 4096;
/// When the buffered rows take more memory than this, the table with the most becomes a row group
/// early.
const BUFFERED_BYTES: usize = 6 << 20;
/// Rows are split into columns this many at a time, so that they stay in the CPU's cache meanwhile.
const STRIDE: usize = 256;
/// A file takes at most this much disk space beyond its size.
const BLOCK: u64 = 4096;

/// How a table is split into files.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileLayout {
    /// The table gets many small files, starting with an empty one, so that the trace can be read
    /// at any moment.
    Rolling,
    /// The table gets as few files as possible.
    Compact,
}

/// Writes one trace. After an error, call [`Self::fail`] or [`Self::discard`].
pub struct Writer {
    /// The tables are in the order in which they are published.
    tables: Vec<TableWriter>,
    layout: FileLayout,
    encoders: Encoders,
    pub(super) manifest: Manifest,
    /// The file that becomes the last manifest. It is `None` once the trace has ended.
    reserve: Option<File>,
    /// This is `None` for a part that is being recorded, since a compact copy will soon replace its
    /// files.
    syncer: Option<Syncer>,
    pub(super) output_dir: OutputDir,
}

impl Writer {
    /// Creates a trace with no rows but `header`. Its manifest appears at the first
    /// [`Self::flush`].
    pub fn create(
        destination: Destination,
        header: schema::Trace,
        description: Description,
    ) -> Result<Self> {
        let is_durable = description.role.part.is_none();
        let manifest = Manifest::new(random_id()?, header.ts, description);
        Self::with_manifest(destination, header, manifest, FileLayout::Rolling, is_durable)
    }

    /// Creates a trace that nobody reads before [`Self::finish`]. It gets one file per table.
    pub fn create_compact(
        destination: Destination,
        header: schema::Trace,
        description: Description,
    ) -> Result<Self> {
        let manifest = Manifest::new(random_id()?, header.ts, description);
        Self::with_manifest(destination, header, manifest, FileLayout::Compact, true)
    }

    fn with_manifest(
        destination: Destination,
        header: schema::Trace,
        manifest: Manifest,
        layout: FileLayout,
        is_durable: bool,
    ) -> Result<Self> {
        let mut writer = Self::without_tables(OutputDir::claim(destination)?, manifest, layout)?;
        match writer.create_tables(header, is_durable) {
            Ok(()) => Ok(writer),
            Err(error) => {
                writer.discard();
                Err(error)
            }
        }
    }

    pub(super) fn without_tables(
        output_dir: OutputDir,
        manifest: Manifest,
        layout: FileLayout,
    ) -> Result<Self> {
        let columns = schema::TABLES.iter().map(|table| table.columns.len()).sum();
        let manifest = Manifest { columns, compact: layout == FileLayout::Compact, ..manifest };
        Ok(Self {
            tables: Vec::new(),
            layout,
            encoders: Encoders::new()?,
            manifest,
            reserve: None,
            syncer: None,
            output_dir,
        })
    }

    pub(super) fn start_syncing(&mut self) -> Result<()> {
        self.syncer = Some(Syncer::start(self.output_dir.root().reopen()?)?);
        Ok(())
    }

    fn create_tables(&mut self, header: schema::Trace, is_durable: bool) -> Result<()> {
        if is_durable {
            self.start_syncing()?;
        }
        self.write_reserve_and_views(&views())?;
        for info in publication_order(self.manifest.role.part.is_some()) {
            self.tables.push(TableWriter::create(&self.output_dir, info, &self.manifest.trace_id)?);
        }
        self.accept(&[header])?;
        if self.layout == FileLayout::Rolling { self.publish() } else { Ok(()) }
    }

    /// Adds rows. The row that defines an id must come no later than in the same `Rows` as the id's
    /// first use.
    pub fn append(&mut self, rows: &Rows) -> Result<()> {
        rows.write_to(self)?;
        match self.layout {
            // Files are published only here, after every table has taken its rows, so that no id is
            // missing.
            FileLayout::Rolling if self.tables.iter().any(TableWriter::is_full) => self.publish(),
            FileLayout::Rolling => Ok(()),
            // A copy has no manifest, and so no reader, until it is finished. Its tables can be
            // published in any order.
            FileLayout::Compact => (self.tables.iter_mut())
                .filter(|table| table.groups() >= COMPACT_GROUPS)
                .try_for_each(|table| table.publish(&mut self.encoders, self.syncer.as_ref())),
        }
    }

    /// Removes everything that [`Self::create`] created.
    pub fn discard(self) {
        drop(self.tables);
        self.output_dir.remove();
    }

    pub fn id(&self) -> &str {
        &self.manifest.trace_id
    }

    /// Replaces the settings, starting with the next manifest that is written.
    pub fn set_settings(&mut self, settings: Settings) {
        self.manifest.settings = Some(settings);
    }

    /// Creates the control socket in the trace's directory.
    #[cfg(target_os = "linux")]
    pub fn listen(&self) -> Result<(Socket, std::os::unix::net::UnixListener)> {
        Socket::listen(self.output_dir.root().reopen()?, self.output_dir.owner())
    }

    /// Returns an estimate of the disk space and inodes that the tables take.
    pub fn usage(&self) -> Usage {
        let inodes = self.tables.iter().map(|table| 1 + table.file_count()).sum();
        let bytes: u64 = self.tables.iter().map(TableWriter::bytes).sum();
        Usage { bytes: bytes + BLOCK * inodes, inodes }
    }

    pub fn space(&self) -> Space {
        Space::of(self.output_dir.root())
    }

    /// Returns the size of the Parquet files so far. The tables of open rows do not count, since a
    /// complete trace lacks them.
    pub fn bytes(&self) -> u64 {
        let lasting = self.tables.iter().filter(|table| !is_open_table(table.name()));
        lasting.map(TableWriter::bytes).sum()
    }

    fn publish(&mut self) -> Result<()> {
        let syncer = self.syncer.as_ref();
        self.tables.iter_mut().try_for_each(|table| table.publish(&mut self.encoders, syncer))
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
