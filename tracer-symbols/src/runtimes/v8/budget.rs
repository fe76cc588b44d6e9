//! Bounds what is cached of all V8 processes together, and the work for one stack.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytemuck::Pod;

use crate::runtimes::Memory;

/// Once all the caches hold more than this, one that holds more than its share is emptied.
const MAX_TOTAL_BYTES: usize = 16 << 20;
const MAX_PROCESS_BYTES: usize = 12 << 20;
/// About what an entry of a cache takes, without the memory that it points to.
const ENTRY_BYTES: usize = 160;
/// One stack may read this many bytes, even from pages that are at hand. Each read counts as some more.
const MAX_STACK_BYTES: usize = 24 << 20;
const BYTES_PER_READ: usize = 64;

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

    /// Returns whether nothing large may be added, until the caches are emptied for the next stack.
    pub(super) fn is_exhausted(&self) -> bool {
        self.0 > MAX_PROCESS_BYTES
    }

    pub(super) fn is_exceeded(&self) -> bool {
        let share = MAX_TOTAL_BYTES / USERS.load(Relaxed).max(1);
        self.is_exhausted() || TOTAL_BYTES.load(Relaxed) > MAX_TOTAL_BYTES && self.0 > share
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        USERS.fetch_sub(usize::from(self.0 != 0), Relaxed);
        TOTAL_BYTES.fetch_sub(self.0, Relaxed);
    }
}

/// A process's memory, for one stack.
pub(super) struct Metered<'a> {
    pub unmetered: &'a mut dyn Memory,
    left: usize,
}

impl<'a> Metered<'a> {
    pub(super) fn new(unmetered: &'a mut dyn Memory) -> Self {
        Self { unmetered, left: MAX_STACK_BYTES }
    }

    /// Counts work that takes as long as reading this many bytes. Returns `None` if it is too much.
    pub(super) fn charge(&mut self, bytes: usize) -> Option<()> {
        self.left = self.left.saturating_sub(BYTES_PER_READ + bytes);
        (self.left != 0).then_some(())
    }

    pub(super) fn get<T: Pod>(&mut self, address: u64) -> Option<T> {
        self.charge(size_of::<T>())?;
        self.unmetered.get(address)
    }

    pub(super) fn bytes(&mut self, address: u64, len: usize) -> Option<Vec<u8>> {
        self.charge(len)?;
        self.unmetered.bytes(address, len)
    }
}
