//! Drains the kernel's rings into packs from a fixed pool. Does not know what a record means.
//!
//! When the pool is empty nothing is drained: the rings then overflow in the kernel, which counts
//! what it drops, and neither the traced programs nor the recorder's memory notice.

mod batch;
mod pool;

pub use batch::RecordBatch;
pub use pool::{BatchPool, BatchReceiver, Drained, pool};
