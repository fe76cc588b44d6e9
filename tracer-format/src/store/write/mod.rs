//! Rows in, whole files out.

mod chunk;
mod copy;
mod destination;
mod encode;
mod encoders;
mod entries;
mod file;
mod group;
mod open;
mod recover;
mod resolve;
mod rewrite;
mod series;
mod series_store;
mod site;
mod space;
mod state;
mod sync;
mod table;

use std::fs::File;

use anyhow::{Context, Result};

pub use self::destination::Destination;
use self::encoders::Encoders;
#[cfg(test)]
pub use self::file::field;
pub use self::rewrite::Edit;
pub use self::series::Series;
pub use self::series_store::{SeriesStore, StoredMember};
use self::site::Site;
pub use self::space::{Space, Usage, is_disk_full};
use self::sync::Syncer;
use self::table::TableWriter;
use super::layout::{is_open_table, publication_order};
use super::manifest::{Description, Manifest};
use crate::schema::{self, Rows, Sink, Table};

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
/// What a file takes on disk beyond its bytes, at most.
const BLOCK: u64 = 4096;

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
    /// `None` for a part that is being recorded: a compact copy is about to replace its files.
    syncer: Option<Syncer>,
    site: Site,
}

/// For a trace or a recording.
pub fn random_id() -> Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).context("cannot draw a random id")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(random)))
}

impl Writer {
    /// Makes a trace with no rows but `header`. Its manifest appears at the first [`Self::flush`].
    pub fn create(
        destination: Destination,
        header: schema::Trace,
        description: Description,
    ) -> Result<Self> {
        let is_durable = description.role.part.is_none();
        let manifest = Manifest::new(random_id()?, header.ts, description);
        Self::with_manifest(destination, header, manifest, Files::Rolling, is_durable)
    }

    /// The same for one that nobody reads before [`Self::finish`]. It gets one file a table.
    pub fn create_compact(
        destination: Destination,
        header: schema::Trace,
        description: Description,
    ) -> Result<Self> {
        let manifest = Manifest::new(random_id()?, header.ts, description);
        Self::with_manifest(destination, header, manifest, Files::Compact, true)
    }

    fn with_manifest(
        destination: Destination,
        header: schema::Trace,
        manifest: Manifest,
        files: Files,
        is_durable: bool,
    ) -> Result<Self> {
        let mut writer = Self::without_tables(Site::claim(destination)?, manifest, files)?;
        match writer.lay_out(header, is_durable) {
            Ok(()) => Ok(writer),
            Err(error) => {
                writer.discard();
                Err(error)
            }
        }
    }

    fn without_tables(site: Site, manifest: Manifest, files: Files) -> Result<Self> {
        let columns = schema::TABLES.iter().map(|table| table.columns.len()).sum();
        let manifest = Manifest { columns, compact: files == Files::Compact, ..manifest };
        Ok(Self {
            tables: Vec::new(),
            files,
            encoders: Encoders::new()?,
            manifest,
            reserve: None,
            syncer: None,
            site,
        })
    }

    fn start_syncing(&mut self) -> Result<()> {
        self.syncer = Some(Syncer::start(self.site.root().reopen()?)?);
        Ok(())
    }

    fn lay_out(&mut self, header: schema::Trace, is_durable: bool) -> Result<()> {
        if is_durable {
            self.start_syncing()?;
        }
        self.write_reserve_and_views(&super::views::views())?;
        for info in publication_order(self.manifest.role.part.is_some()) {
            self.tables.push(TableWriter::create(&self.site, info, &self.manifest.trace_id)?);
        }
        self.accept(&[header])?;
        if self.files == Files::Rolling { self.publish() } else { Ok(()) }
    }

    /// An id's row must come no later than in the same `Rows` as its first use.
    pub fn append(&mut self, rows: &Rows) -> Result<()> {
        rows.write_to(self)?;
        match self.files {
            // Only here, with every table's rows taken, is no id missing.
            Files::Rolling if self.tables.iter().any(TableWriter::is_full) => self.publish(),
            Files::Rolling => Ok(()),
            // A copy has no manifest, and so no reader, until it is whole.
            Files::Compact => (self.tables.iter_mut())
                .filter(|table| table.groups() >= COMPACT_GROUPS)
                .try_for_each(|table| table.publish(&mut self.encoders, self.syncer.as_ref())),
        }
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
    pub fn set_settings(&mut self, settings: crate::store::Settings) {
        self.manifest.settings = Some(settings);
    }

    /// Creates the control socket in the trace's directory.
    #[cfg(target_os = "linux")]
    pub fn listen(&self) -> Result<(super::socket::Socket, std::os::unix::net::UnixListener)> {
        super::socket::Socket::listen(self.site.root().reopen()?, self.site.owner())
    }

    /// About what its tables take on disk.
    pub fn usage(&self) -> Usage {
        let inodes = self.tables.iter().map(|table| 1 + table.files()).sum();
        let bytes: u64 = self.tables.iter().map(TableWriter::bytes).sum();
        Usage { bytes: bytes + BLOCK * inodes, inodes }
    }

    pub fn space(&self) -> Space {
        Space::of(self.site.root())
    }

    /// The size of the Parquet files so far, without those that go when it is complete.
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
