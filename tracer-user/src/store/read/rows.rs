//! Streams one table's rows, a batch of columns at a time.

use std::marker::PhantomData;
use std::ops::Range;

use anyhow::{Context, Result, anyhow};

use super::column::Column;
use super::file::ParquetFile;
use super::guard::contain;
use super::listing::Listing;
use crate::schema::{Cursor, Nanos, Table, TableInfo};

const BATCH_ROWS: usize = 2048;

pub struct RowReader<'a, T> {
    batches: Batches<'a>,
    left: usize,
    row: PhantomData<T>,
}

impl<'a, T: Table> RowReader<'a, T> {
    pub fn new(listing: Option<&'a Listing>, window: Option<Range<Nanos>>) -> Self {
        let cursors = T::INFO.columns.iter().map(|_| Cursor::default()).collect();
        let batches = Batches {
            info: T::INFO,
            listing,
            window,
            index: 0,
            file: None,
            columns: Vec::new(),
            left: 0,
            cursors,
        };
        Self { batches, left: 0, row: PhantomData }
    }

    #[cold]
    fn stop(&mut self, error: anyhow::Error) -> Option<Result<T>> {
        (self.batches.listing, self.left) = (None, 0);
        Some(Err(error))
    }
}

impl<T: Table> Iterator for RowReader<'_, T> {
    type Item = Result<T>;

    #[inline]
    fn next(&mut self) -> Option<Result<T>> {
        if self.left == 0 {
            match self.batches.next() {
                Ok(rows) => self.left = rows?,
                Err(error) => return self.stop(error),
            }
        }
        self.left -= 1;
        match T::join(&mut self.batches.cursors) {
            Some(row) => Some(Ok(row)),
            None => self.stop(
                anyhow!("it holds a value out of range")
                    .context(self.batches.listing?.unreadable(self.batches.index)),
            ),
        }
    }
}

/// The part that is the same for every row type.
struct Batches<'a> {
    info: &'static TableInfo,
    listing: Option<&'a Listing>,
    window: Option<Range<Nanos>>,
    /// The place of `file` in the listing.
    index: usize,
    file: Option<ParquetFile>,
    columns: Vec<Column>,
    /// Rows of the row group that are still to be read.
    left: usize,
    cursors: Vec<Cursor>,
}

impl Batches<'_> {
    /// Refills the cursors, and returns how many rows they hold.
    fn next(&mut self) -> Result<Option<usize>> {
        let Some(listing) = self.listing else { return Ok(None) };
        loop {
            if self.file.is_none() {
                let Some(file) = listing.open(self.index) else { return Ok(None) };
                self.file = Some(file?);
            }
            match contain(|| self.next_in_file()).with_context(|| listing.unreadable(self.index))? {
                Some(rows) => return Ok(Some(rows)),
                None => (self.file, self.index) = (None, self.index + 1),
            }
        }
    }

    fn next_in_file(&mut self) -> Result<Option<usize>> {
        let Some(file) = &mut self.file else { return Ok(None) };
        while self.left == 0 {
            self.columns.clear();
            let Some(group) = file.next_group(self.window.as_ref())? else { return Ok(None) };
            self.left = group.num_rows() as usize;
            for info in self.info.columns.iter().filter(|_| self.left > 0) {
                self.columns.push(
                    Column::open(file, &group, info)
                        .with_context(|| format!("column {}", info.name))?,
                );
            }
        }
        let rows = self.left.min(BATCH_ROWS);
        self.left -= rows;
        for ((column, cursor), info) in
            self.columns.iter_mut().zip(&mut self.cursors).zip(self.info.columns)
        {
            column.read(rows, cursor.refill()).with_context(|| format!("column {}", info.name))?;
        }
        Ok(Some(rows))
    }
}
