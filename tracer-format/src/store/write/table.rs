//! One table's rows, from memory to a hidden file to a published one.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::Mode;

use super::encoders::{Encoders, Promise};
use super::file::ParquetFile;
use super::group::Group;
use super::site::Site;
use super::sync::Syncer;
use super::{FILE_BYTES, FILE_GROUPS, GROUP_ROWS};
use crate::schema::{Cells, Table, TableInfo};
use crate::store::directory::{Directory, Owner};
use crate::store::layout::{FileName, PARTIAL};

/// A row group that fills in less time, at a million rows a second, is worth another thread.
const RUSH: Duration = Duration::from_millis(32);
const MOST_PROMISED: usize = 8;

pub struct TableWriter {
    info: &'static TableInfo,
    trace_id: String,
    directory: Directory,
    owner: Owner,
    columns: Vec<Cells>,
    rows: usize,
    buffered: usize,
    spilled_at: Instant,
    /// Row groups of `partial` that are being encoded, in order.
    promised: VecDeque<Promise>,
    partial: Option<ParquetFile>,
    files: u64,
    published_bytes: u64,
}

impl TableWriter {
    pub fn create(site: &Site, info: &'static TableInfo, trace_id: &str) -> Result<Self> {
        Ok(Self {
            info,
            trace_id: trace_id.into(),
            directory: site.root().create_child(info.name.as_ref(), Mode::RWXU, site.owner())?,
            owner: site.owner(),
            columns: info.columns.iter().map(|_| Cells::default()).collect(),
            rows: 0,
            buffered: 0,
            spilled_at: Instant::now(),
            promised: VecDeque::new(),
            partial: None,
            files: 0,
            published_bytes: 0,
        })
    }

    pub fn name(&self) -> &'static str {
        self.info.name
    }

    pub fn files(&self) -> u64 {
        self.files
    }

    /// The memory that rows take.
    pub fn buffered(&self) -> usize {
        self.buffered
    }

    pub fn bytes(&self) -> u64 {
        self.published_bytes + self.partial.as_ref().map_or(0, ParquetFile::bytes)
    }

    /// The row groups that are not published.
    pub fn groups(&self) -> usize {
        self.partial.as_ref().map_or(0, ParquetFile::groups) + self.promised.len()
    }

    pub fn is_full(&self) -> bool {
        self.groups() >= FILE_GROUPS || self.bytes() - self.published_bytes >= FILE_BYTES
    }

    pub fn push<T: Table>(&mut self, rows: &[T], encoders: &mut Encoders) -> Result<()> {
        if self.rows + rows.len() > GROUP_ROWS {
            self.spill(encoders)?;
        }
        T::split(rows, &mut self.columns);
        self.rows += rows.len();
        self.buffered = self.columns.iter().map(Cells::bytes).sum();
        Ok(())
    }

    /// Moves the rows in memory to the hidden file.
    pub fn spill(&mut self, encoders: &mut Encoders) -> Result<()> {
        let file = match &mut self.partial {
            Some(file) => file,
            none => none.insert(ParquetFile::new(
                self.directory.create_file(PARTIAL, self.owner)?,
                self.info,
            )?),
        };
        if self.rows > 0 {
            let since = std::mem::replace(&mut self.spilled_at, Instant::now());
            let rush = self.rows > GROUP_ROWS / 2 && self.spilled_at - since < RUSH;
            // Otherwise every table would keep the most memory that it ever needed.
            let take = if rush { Cells::take_leaving_room } else { std::mem::take };
            let group = Group {
                info: self.info,
                descriptors: file.descriptors(),
                trace_id: self.trace_id.clone(),
                rows: self.rows,
                columns: self.columns.iter_mut().map(take).collect(),
            };
            self.promised.push_back(encoders.encode(group, rush));
        }
        (self.rows, self.buffered) = (0, 0);
        self.write_promised(MOST_PROMISED)
    }

    /// Writes the row groups that are ready, and waits until at most `left` are not.
    fn write_promised(&mut self, left: usize) -> Result<()> {
        while let Some(next) = self.promised.front()
            && (self.promised.len() > left || !next.is_empty())
            && let Some(file) = &mut self.partial
        {
            let encoded = next.recv().context("a thread that encodes crashed; this is a bug")?;
            encoded.and_then(|it| file.append(it)).with_context(|| self.unwritten())?;
            self.promised.pop_front();
        }
        Ok(())
    }

    /// Makes every row visible. Only a table's first file may have none.
    pub fn publish(&mut self, encoders: &mut Encoders, syncer: Option<&Syncer>) -> Result<()> {
        if self.rows > 0 || self.files == 0 {
            self.spill(encoders)?;
        }
        self.write_promised(0)?;
        let Some(file) = self.partial.take() else { return Ok(()) };
        let name = FileName::new(self.files, file.span());
        let (bytes, footer) = file.close().with_context(|| self.unwritten())?;
        let name = name.signed(&self.trace_id, self.info.name, &footer);
        self.directory.rename(PARTIAL, &name.to_string())?;
        syncer.inspect(|syncer| syncer.add(format!("{}/{name}", self.info.name)));
        self.files += 1;
        self.published_bytes += bytes;
        Ok(())
    }

    /// Removes the hidden file.
    pub fn abandon(&mut self) {
        self.partial = None;
        self.promised.clear();
        let _ = self.directory.remove_file(PARTIAL);
    }

    fn unwritten(&self) -> String {
        format!("cannot write to {}", self.directory.show(""))
    }
}
