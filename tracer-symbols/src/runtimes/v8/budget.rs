//! Bounds what is cached of all V8 processes together.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Once all the caches hold more than this, one that holds more than its share is emptied.
const MAX_TOTAL_BYTES: usize = 16 << 20;
const MAX_PROCESS_BYTES: usize = 12 << 20;
/// About what an entry of a cache takes, without the memory that it points to.
const ENTRY_BYTES: usize = 160;

static TOTAL_BYTES: AtomicUsize = AtomicUsize::new(0);
static USERS: AtomicUsize = AtomicUsize::new(0);

/// Counts the bytes in one process's caches.
#[derive(Default)]
pub(super) struct Budget(usize);

impl Budget {
    /// Counts an entry that points to `bytes` more.
    pub(super) fn spend(&mut self, bytes: usize) {
        USERS.fetch_add(usize::from(self.0 == 0), Relaxed);
        TOTAL_BYTES.fetch_add(ENTRY_BYTES + bytes, Relaxed);
        self.0 += ENTRY_BYTES + bytes;
    }

    pub(super) fn is_exceeded(&self) -> bool {
        let share = MAX_TOTAL_BYTES / USERS.load(Relaxed).max(1);
        self.0 > MAX_PROCESS_BYTES || TOTAL_BYTES.load(Relaxed) > MAX_TOTAL_BYTES && self.0 > share
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        USERS.fetch_sub(usize::from(self.0 != 0), Relaxed);
        TOTAL_BYTES.fetch_sub(self.0, Relaxed);
    }
}
