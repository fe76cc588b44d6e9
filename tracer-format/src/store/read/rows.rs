//! Streams one table's rows. A long table is decoded on a thread of its own.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, available_parallelism};

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, Sender, bounded};

use super::batches::{Batch, Batches};
use super::listing::Listing;
use super::masking::mask_row;
use crate::schema::{Nanos, Table};

/// After this many batches, the table is long enough to be worth starting a thread.
const PREFETCH_AFTER_BATCHES: usize = if cfg!(test) { 2 } else { 32 };
/// The number of batches that the decoding thread can be ahead of the reader.
const PREFETCH_DEPTH: usize = 8;

pub(crate) struct RowReader<'a, T> {
    /// This is `None` after an error.
    listing: Option<&'a Arc<Listing>>,
    source: Option<BatchSource>,
    batch: Batch,
    batches_read: usize,
    is_masking: bool,
    row: PhantomData<T>,
}

enum BatchSource {
    Inline(Box<Batches>),
    /// Another thread decodes the batches, and ends them with `None`. Used batches go back to it
    /// through `spent`. Dropping this ends the thread.
    Prefetched {
        filled: Receiver<Result<Option<Batch>>>,
        spent: Sender<Batch>,
    },
}

impl<'a, T: Table> RowReader<'a, T> {
    pub(crate) fn new(listing: Option<&'a Arc<Listing>>, window: Option<Range<Nanos>>) -> Self {
        let batches = listing.map(|listing| Batches::new(listing.clone(), window));
        let source = batches.map(|batches| BatchSource::Inline(Box::new(batches)));
        Self {
            listing,
            source,
            batch: Batch::default(),
            batches_read: 0,
            is_masking: false,
            row: PhantomData,
        }
    }

    /// Sets whether the secrets in arguments are masked as rows are read.
    pub(crate) fn masking(self, is_masking: bool) -> Self {
        Self { is_masking, ..self }
    }

    #[cold]
    fn refill(&mut self) -> Result<()> {
        let Some(mut source) = self.source.take() else { return Ok(()) };
        self.batches_read += 1;
        if self.batches_read == PREFETCH_AFTER_BATCHES
            && available_parallelism().is_ok_and(|cpus| cpus.get() > 1)
        {
            source = source.prefetched();
        }
        if let Some(batch) = source.next(std::mem::take(&mut self.batch))? {
            (self.batch, self.source) = (batch, Some(source));
        }
        Ok(())
    }

    #[cold]
    fn out_of_range(&mut self) -> Option<Result<T>> {
        (self.source, self.batch.rows) = (None, 0);
        let file = self.listing.take()?.cannot_read(self.batch.file);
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

impl BatchSource {
    fn next(&mut self, used: Batch) -> Result<Option<Batch>> {
        match self {
            Self::Inline(batches) => batches.next(used),
            Self::Prefetched { filled, spent } => {
                let _ = spent.try_send(used);
                filled
                    .recv()
                    .ok()
                    .context("the thread that read the trace crashed; this is a bug")?
            }
        }
    }

    /// Moves the decoding to a new thread. Returns `self` unchanged if no thread can be started.
    fn prefetched(self) -> Self {
        let ((fill, filled), (spent, spare)) = (bounded(PREFETCH_DEPTH), bounded(PREFETCH_DEPTH));
        let (hand_over, handed) = bounded::<Self>(1);
        let read = move || {
            let Ok(mut source) = handed.recv() else { return };
            loop {
                let batch = source.next(spare.try_recv().unwrap_or_default());
                let is_last = !matches!(batch, Ok(Some(_)));
                if fill.send(batch).is_err() || is_last {
                    return;
                }
            }
        };
        let _ = thread::Builder::new().name("tracer-read".into()).spawn(read);
        hand_over.send(self).map_or_else(|back| back.0, |()| Self::Prefetched { filled, spent })
    }
}
