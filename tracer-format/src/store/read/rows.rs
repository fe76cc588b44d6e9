//! Streams one table's rows. A long table is decoded on a thread of its own.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, available_parallelism};

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, Sender, bounded};

use super::batches::{Batch, Batches};
use super::listing::Listing;
use super::secrets::mask_row;
use crate::schema::{Nanos, Table};

/// After so many batches, a thread is worth its start.
const LONG: usize = if cfg!(test) { 2 } else { 32 };
/// How many batches that thread can be ahead.
const AHEAD: usize = 8;

pub struct RowReader<'a, T> {
    /// `None` after an error.
    listing: Option<&'a Arc<Listing>>,
    read_rows: Option<RowSource>,
    batch: Batch,
    batches_read: usize,
    is_masking: bool,
    row: PhantomData<T>,
}

enum RowSource {
    Here(Box<Batches>),
    /// The last is `None`. Dropping it ends the thread.
    Ahead {
        filled: Receiver<Result<Option<Batch>>>,
        spent: Sender<Batch>,
    },
}

impl<'a, T: Table> RowReader<'a, T> {
    pub fn new(listing: Option<&'a Arc<Listing>>, window: Option<Range<Nanos>>) -> Self {
        let batches = listing.map(|listing| Batches::new(listing.clone(), window));
        let read_rows = batches.map(|batches| RowSource::Here(Box::new(batches)));
        Self {
            listing,
            read_rows,
            batch: Batch::default(),
            batches_read: 0,
            is_masking: false,
            row: PhantomData,
        }
    }

    pub fn masking(self, is_masking: bool) -> Self {
        Self { is_masking, ..self }
    }

    #[cold]
    fn refill(&mut self) -> Result<()> {
        let Some(mut read_rows) = self.read_rows.take() else { return Ok(()) };
        self.batches_read += 1;
        if self.batches_read == LONG && available_parallelism().is_ok_and(|cpus| cpus.get() > 1) {
            read_rows = read_rows.ahead();
        }
        if let Some(batch) = read_rows.next(std::mem::take(&mut self.batch))? {
            (self.batch, self.read_rows) = (batch, Some(read_rows));
        }
        Ok(())
    }

    #[cold]
    fn out_of_range(&mut self) -> Option<Result<T>> {
        (self.read_rows, self.batch.rows) = (None, 0);
        let file = self.listing.take()?.unreadable(self.batch.file);
        Some(Err(anyhow!("it holds a value out of range").context(file)))
    }
}

impl<T: Table> Iterator for RowReader<'_, T> {
    type Item = Result<T>;

    #[inline]
    fn next(&mut self) -> Option<Result<T>> {
        if self.batch.rows == 0
            && let Err(error) = self.refill()
        {
            return Some(Err(error));
        }
        self.batch.rows = self.batch.rows.checked_sub(1)?;
        let Some(mut row) = T::join(&mut self.batch.cursors) else { return self.out_of_range() };
        if self.is_masking {
            mask_row(&mut row);
        }
        Some(Ok(row))
    }
}

impl RowSource {
    fn next(&mut self, used: Batch) -> Result<Option<Batch>> {
        match self {
            Self::Here(batches) => batches.next(used),
            Self::Ahead { filled, spent } => {
                let _ = spent.try_send(used);
                filled
                    .recv()
                    .ok()
                    .context("the thread that read the trace crashed; this is a bug")?
            }
        }
    }

    /// It stays as it is if there is no thread to be had.
    fn ahead(self) -> Self {
        let ((fill, filled), (spent, spare)) = (bounded(AHEAD), bounded(AHEAD));
        let (hand_over, handed) = bounded::<Self>(1);
        let read = move || {
            let Ok(mut read_rows) = handed.recv() else { return };
            loop {
                let batch = read_rows.next(spare.try_recv().unwrap_or_default());
                let is_last = !matches!(batch, Ok(Some(_)));
                if fill.send(batch).is_err() || is_last {
                    return;
                }
            }
        };
        let _ = thread::Builder::new().name("tracer-read".into()).spawn(read);
        hand_over.send(self).map_or_else(|back| back.0, |()| Self::Ahead { filled, spent })
    }
}
