//! Reads one table's files as batches of columns. This code does not depend on the row type, so it
//! is compiled once.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::column::Column;
use super::file::ParquetFile;
use super::limits::catch_decoder_panic;
use super::listing::Listing;
use crate::schema::{Cursor, Nanos, TableInfo};

const BATCH_ROWS: usize = 2048;

#[derive(Default)]
pub(crate) struct Batch {
    /// There is one cursor for each column.
    pub cursors: Vec<Cursor>,
    /// The number of rows that are still to be taken from the cursors.
    pub rows: usize,
    /// The index in the listing of the file that the batch comes from.
    pub file: usize,
}

pub(crate) struct Batches {
    info: &'static TableInfo,
    listing: Arc<Listing>,
    window: Option<Range<Nanos>>,
    /// The index of `file` in the listing.
    index: usize,
    file: Option<ParquetFile>,
    columns: Vec<Column>,
    /// The number of rows of the current row group that are still to be read.
    left: usize,
}

impl Batches {
    pub(crate) fn new(listing: Arc<Listing>, window: Option<Range<Nanos>>) -> Self {
        let info = listing.table;
        Self { info, listing, window, index: 0, file: None, columns: Vec::new(), left: 0 }
    }

    /// Returns the next batch, which has at least one row and reuses the memory of `used`.
    pub(crate) fn next(&mut self, used: Batch) -> Result<Option<Batch>> {
        let mut cursors = used.cursors;
        cursors.resize_with(self.info.columns.len(), Cursor::default);
        loop {
            if self.file.is_none() {
                if self.index == self.listing.file_count() {
                    return Ok(None);
                }
                self.file = self.listing.open(self.index, self.window.as_ref())?;
            }
            let rows = catch_decoder_panic(|| self.next_in_file(&mut cursors));
            match rows.with_context(|| self.listing.cannot_read(self.index))? {
                Some(rows) => return Ok(Some(Batch { cursors, rows, file: self.index })),
                None => (self.file, self.index) = (None, self.index + 1),
            }
        }
    }

    fn next_in_file(&mut self, cursors: &mut [Cursor]) -> Result<Option<usize>> {
        let Some(file) = &mut self.file else { return Ok(None) };
        while self.left == 0 {
            self.columns.clear();
            let Some(group) = file.next_group(self.window.as_ref()) else { return Ok(None) };
            self.left = group.num_rows() as usize;
            if self.left > 0 {
                for info in self.info.columns {
                    let column = Column::open(file, &group, info);
                    self.columns.push(column.with_context(|| format!("column {}", info.name))?);
                }
            }
        }
        let rows = self.left.min(BATCH_ROWS);
        self.left -= rows;
        for ((column, cursor), info) in self.columns.iter_mut().zip(cursors).zip(self.info.columns)
        {
            column.read(rows, cursor.refill()).with_context(|| format!("column {}", info.name))?;
        }
        Ok(Some(rows))
    }
}
