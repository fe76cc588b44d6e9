//! One table's files, a batch of columns at a time. This part is the same for every row type.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::column::Column;
use super::file::ParquetFile;
use super::guard::contain;
use super::listing::Listing;
use crate::schema::{Cursor, Nanos, TableInfo};

const BATCH_ROWS: usize = 2048;

#[derive(Default)]
pub struct Batch {
    /// One for each column.
    pub cursors: Vec<Cursor>,
    /// How many are still to be taken.
    pub rows: usize,
    /// The place of its file in the listing.
    pub file: usize,
}

pub struct Batches {
    info: &'static TableInfo,
    listing: Arc<Listing>,
    window: Option<Range<Nanos>>,
    /// The place of `file` in the listing.
    index: usize,
    file: Option<ParquetFile>,
    columns: Vec<Column>,
    /// Rows of the row group that are still to be read.
    left: usize,
}

impl Batches {
    pub fn new(listing: Arc<Listing>, window: Option<Range<Nanos>>) -> Self {
        let info = listing.table;
        Self { info, listing, window, index: 0, file: None, columns: Vec::new(), left: 0 }
    }

    /// It has at least one row, in the memory of a `used` one.
    pub fn next(&mut self, used: Batch) -> Result<Option<Batch>> {
        let mut cursors = used.cursors;
        cursors.resize_with(self.info.columns.len(), Cursor::default);
        loop {
            if self.file.is_none() {
                if self.index == self.listing.files() {
                    return Ok(None);
                }
                self.file = self.listing.open(self.index, self.window.as_ref())?;
            }
            let rows = contain(|| self.next_in_file(&mut cursors));
            match rows.with_context(|| self.listing.unreadable(self.index))? {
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
            for info in self.info.columns.iter().filter(|_| self.left > 0) {
                let column = Column::open(file, &group, info);
                self.columns.push(column.with_context(|| format!("column {}", info.name))?);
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
