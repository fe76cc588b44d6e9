//! Drains the kernel's rings into batches, and passes those to the model's thread. This module does
//! not know what a record means.
//!
//! The capture thread takes an empty [`RecordBatch`] from a fixed [`BatchPool`], fills it from all
//! streams up to a *watermark* time, and sends it on. The [`BatchReceiver`] reads it and returns it
//! to the pool.
//!
//! While the pool is empty, nothing is drained. The rings then overflow in the kernel, which counts
//! what it drops, so the traced programs never wait and the recorder's memory does not grow.

mod batch;
mod pool;

pub use batch::RecordBatch;
pub use pool::{BatchPool, BatchReceiver, Drained, pool};
