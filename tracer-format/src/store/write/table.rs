//! Writes one table. Rows are buffered as columns, appended to a hidden file as row groups, and
//! published by renaming that file.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::Mode;

use super::encoders::{Encoders, PendingGroup};
use super::file::ParquetFile;
use super::group::Group;
use super::output_dir::OutputDir;
use super::sync::Syncer;
use crate::schema::{Cells, Table, TableInfo};
use crate::store::directory::{Directory, Owner};
use crate::store::layout::{FileName, PARTIAL};

/// A file is published once it is this large.
pub(crate) const FILE_BYTES: u64 = 16 << 20;
/// A file is also published once it has this many row groups, whose metadata stays in memory until
/// then.
pub(crate) const FILE_GROUPS: usize = 64;
/// The maximum number of rows in a row group.
pub(crate) const GROUP_ROWS: usize = 32 << 10;
/// A row group that fills in less time than this, which is a million rows a second, is worth
/// encoding on another thread.
const PARALLEL_ENCODE_BELOW: Duration = Duration::from_millis(32);
/// The writer waits when more row groups than this are being encoded.
const MAX_PENDING_GROUPS: usize = 8;

pub(crate) struct TableWriter {
    info: &'static TableInfo,
    trace_id: String,
    directory: Directory,
    owner: Owner,
    columns: Vec<Cells>,
    rows: usize,
    buffered: usize,
    spilled_at: Instant,
    /// The row groups of `partial` that are being encoded, in order.
    pending: VecDeque<PendingGroup>,
    /// The hidden file that is being written.
    partial: Option<ParquetFile>,
    file_count: u64,
    published_bytes: u64,
}

impl TableWriter {
    pub(crate) fn create(
        output_dir: &OutputDir,
        info: &'static TableInfo,
        trace_id: &str,
    ) -> Result<Self> {
        Ok(Self {
            info,
            trace_id: trace_id.into(),
            directory: output_dir.root().create_child(
                info.name.as_ref(),
                Mode::RWXU,
                output_dir.owner(),
            )?,
            owner: output_dir.owner(),
            columns: info.columns.iter().map(|_| Cells::default()).collect(),
            rows: 0,
            buffered: 0,
            spilled_at: Instant::now(),
            pending: VecDeque::new(),
            partial: None,
            file_count: 0,
            published_bytes: 0,
        })
    }

    pub(crate) fn name(&self) -> &'static str {
        self.info.name
    }

    pub(crate) fn file_count(&self) -> u64 {
        self.file_count
    }

    /// Returns the memory that the buffered rows take.
    pub(crate) fn buffered(&self) -> usize {
        self.buffered
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.published_bytes + self.partial.as_ref().map_or(0, ParquetFile::bytes)
    }

    /// Returns the number of row groups that are not published yet.
    pub(crate) fn groups(&self) -> usize {
        self.partial.as_ref().map_or(0, ParquetFile::groups) + self.pending.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.groups() >= FILE_GROUPS || self.bytes() - self.published_bytes >= FILE_BYTES
    }

    pub(crate) fn push<T: Table>(&mut self, rows: &[T], encoders: &mut Encoders) -> Result<()> {
        if self.rows + rows.len() > GROUP_ROWS {
            self.spill(encoders)?;
        }
        T::split(rows, &mut self.columns);
        self.rows += rows.len();
        self.buffered = self.columns.iter().map(Cells::bytes).sum();
        Ok(())
    }

    /// Turns the buffered rows into a row group of the hidden file.
    pub(crate) fn spill(&mut self, encoders: &mut Encoders) -> Result<()> {
        let file = match &mut self.partial {
            Some(file) => file,
            none => none.insert(ParquetFile::new(
                self.directory.create_file(PARTIAL, self.owner)?,
                self.info,
            )?),
        };
        if self.rows > 0 {
            let since = std::mem::replace(&mut self.spilled_at, Instant::now());
            let in_parallel =
                self.rows > GROUP_ROWS / 2 && self.spilled_at - since < PARALLEL_ENCODE_BELOW;
            // Buffers keep their capacity only at high row rates. Otherwise every table would keep
            // the most memory that it ever needed.
            let take = if in_parallel { Cells::take_leaving_room } else { std::mem::take };
            let group = Group {
                info: self.info,
                descriptors: file.descriptors(),
                trace_id: self.trace_id.clone(),
                rows: self.rows,
                columns: self.columns.iter_mut().map(take).collect(),
            };
            self.pending.push_back(encoders.encode(group, in_parallel));
        }
        (self.rows, self.buffered) = (0, 0);
        self.write_pending(MAX_PENDING_GROUPS)
    }

    /// Writes the row groups that are encoded, and waits until at most `left` are pending.
    fn write_pending(&mut self, left: usize) -> Result<()> {
        while let Some(next) = self.pending.front()
            && (self.pending.len() > left || !next.is_empty())
            && let Some(file) = &mut self.partial
        {
            let encoded = next.recv().context("a thread that encodes crashed; this is a bug")?;
            encoded.and_then(|it| file.append(it)).with_context(|| self.cannot_write())?;
            self.pending.pop_front();
        }
        Ok(())
    }

    /// Makes every row visible to readers. Only a table's first file may be empty.
    pub(crate) fn publish(
        &mut self,
        encoders: &mut Encoders,
        syncer: Option<&Syncer>,
    ) -> Result<()> {
        if self.rows > 0 || self.file_count == 0 {
            self.spill(encoders)?;
        }
        self.write_pending(0)?;
        let Some(file) = self.partial.take() else { return Ok(()) };
        let name = FileName::new(self.file_count, file.span());
        let (bytes, footer) = file.close().with_context(|| self.cannot_write())?;
        let name = name.with_checksum(&self.trace_id, self.info.name, &footer);
        self.directory.rename(PARTIAL, &name.to_string())?;
        syncer.inspect(|syncer| syncer.add(format!("{}/{name}", self.info.name)));
        self.file_count += 1;
        self.published_bytes += bytes;
        Ok(())
    }

    /// Removes the hidden file.
    pub(crate) fn abandon(&mut self) {
        self.partial = None;
        self.pending.clear();
        let _ = self.directory.remove_file(PARTIAL);
    }

    fn cannot_write(&self) -> String {
        format!("cannot write to {}", self.directory.show(""))
    }
}
