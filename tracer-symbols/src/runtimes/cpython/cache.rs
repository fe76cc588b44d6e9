//! Keeps the code objects of all processes by their keys.
//!
//! A key is a hash of the contents, so workers that run the same code share its short functions.
//! That is why there is one cache, and one seed, for the whole recorder.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::code::Code;

/// When the newer half of the cache has this many bytes, the older half is dropped.
const MAX_HALF_BYTES: usize = 6 << 20;
/// An entry takes about this much besides its texts and lines.
const ENTRY_BYTES: usize = 192;

pub(super) static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()) | 1);
static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

#[derive(Default)]
pub(super) struct Cache {
    newer: FxHashMap<u64, Arc<Code>>,
    older: FxHashMap<u64, Arc<Code>>,
    newer_bytes: usize,
}

impl Cache {
    pub(super) fn lock() -> MutexGuard<'static, Self> {
        CACHE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&mut self, key: u64) -> Option<Arc<Code>> {
        if let Some(code) = self.newer.get(&key) {
            return Some(code.clone());
        }
        let code = self.older.remove(&key)?;
        Some(self.insert(key, code))
    }

    pub(super) fn insert(&mut self, key: u64, code: Arc<Code>) -> Arc<Code> {
        if self.newer_bytes > MAX_HALF_BYTES {
            self.older = std::mem::take(&mut self.newer);
            self.newer_bytes = 0;
        }
        self.newer_bytes += ENTRY_BYTES + code.bytes();
        if let Some(replaced) = self.newer.insert(key, code.clone()) {
            self.newer_bytes -= ENTRY_BYTES + replaced.bytes();
        }
        code
    }
}
