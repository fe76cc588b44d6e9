//! One table's rows, from memory to a hidden file to a published one.

use anyhow::{Context, Result};
use rustix::fs::Mode;

use super::chunk::Encoder;
use super::file::ParquetFile;
use super::site::Site;
use super::{FILE_BYTES, FILE_GROUPS, GROUP_ROWS};
use crate::schema::{Cells, Table, TableInfo};
use crate::store::directory::{Directory, Owner};
use crate::store::layout::{FileName, PARTIAL};

pub struct TableWriter {
    info: &'static TableInfo,
    trace_id: String,
    directory: Directory,
    owner: Owner,
    columns: Vec<Cells>,
    rows: usize,
    buffered: usize,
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

    /// The row groups that are written but not published.
    pub fn groups(&self) -> usize {
        self.partial.as_ref().map_or(0, ParquetFile::groups)
    }

    pub fn is_full(&self) -> bool {
        self.partial
            .as_ref()
            .is_some_and(|file| file.bytes() >= FILE_BYTES || file.groups() >= FILE_GROUPS)
    }

    pub fn push<T: Table>(&mut self, rows: &[T], encoder: &mut Encoder) -> Result<()> {
        if self.rows + rows.len() > GROUP_ROWS {
            self.spill(encoder)?;
        }
        T::split(rows, &mut self.columns);
        self.rows += rows.len();
        self.buffered = self.columns.iter().map(Cells::bytes).sum();
        Ok(())
    }

    /// Moves the rows in memory to the hidden file.
    pub fn spill(&mut self, encoder: &mut Encoder) -> Result<()> {
        let file = match &mut self.partial {
            Some(file) => file,
            none => none.insert(ParquetFile::new(
                self.directory.create_file(PARTIAL, self.owner)?,
                self.info,
            )?),
        };
        if self.rows > 0 {
            file.write_group(&self.trace_id, self.rows, &self.columns, encoder)
                .with_context(|| self.unwritten())?;
        }
        // Freed, not cleared: otherwise every table would keep the most memory that it ever needed.
        self.columns.fill_with(Cells::default);
        (self.rows, self.buffered) = (0, 0);
        Ok(())
    }

    /// Makes every row visible. Only a table's first file may have none.
    pub fn publish(&mut self, encoder: &mut Encoder) -> Result<()> {
        if self.rows > 0 || self.files == 0 {
            self.spill(encoder)?;
        }
        let Some(file) = self.partial.take() else { return Ok(()) };
        let (bytes, footer) = file.close().with_context(|| self.unwritten())?;
        let name = FileName::new(&self.trace_id, self.info.name, self.files, &footer);
        self.directory.rename(PARTIAL, &name.to_string())?;
        self.files += 1;
        self.published_bytes += bytes;
        Ok(())
    }

    /// Removes the hidden file.
    pub fn abandon(&mut self) {
        self.partial = None;
        let _ = self.directory.remove_file(PARTIAL);
    }

    fn unwritten(&self) -> String {
        format!("cannot write to {}", self.directory.show(""))
    }
}
