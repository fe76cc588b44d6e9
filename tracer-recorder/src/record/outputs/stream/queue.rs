//! The data that passes from the model's thread to the thread that writes the stream.

use std::sync::atomic::{AtomicBool, AtomicUsize};

use tracer_format::schema::{Nanos, Rows};

use super::dropped::Dropped;

/// The counters that the model's thread and the writing thread share. `Relaxed` is enough for both:
/// the rows travel through a channel, and a stale value only changes which batch is dropped.
#[derive(Default)]
pub struct Queue {
    /// The estimated size of the queued batches.
    pub bytes: AtomicUsize,
    /// The recording is over and the reader is too slow, so the remaining rows are only counted.
    pub count_only: AtomicBool,
}

pub struct Batch {
    /// The rows that were dropped since the previous batch.
    pub dropped: Dropped,
    pub rows: Rows,
    pub bytes: usize,
    pub until: Nanos,
}
