//! Keeps what was read at an address, for as long as the address holds it.
//!
//! The JVM frees compiled code and unloads classes, and reuses their memory. So each entry has
//! witnesses: words that differ once anything else is at the address. An entry that was read before a
//! stack was copied, and whose witnesses are the same afterwards, is what that stack ran.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tracer_format::schema::Nanos;

use crate::runtimes::Memory;

/// Beyond this many bytes in the caches of all JVMs, each is cut down to its share.
const MAX_BYTES: usize = 24 << 20;
/// The size of an entry and its witnesses, without its value.
const ENTRY_BYTES: usize = 256;
/// What was in use this shortly before a stack may well have been in that stack too.
const RECENT: Nanos = 1_000_000_000;

static BYTES: AtomicUsize = AtomicUsize::new(0);
static CACHES: AtomicUsize = AtomicUsize::new(0);

/// A time in the life of a JVM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Moment {
    pub ts: Nanos,
    /// How many classes had been unloaded. While that stays the same, no method is freed.
    pub unloaded: Option<u64>,
}

impl Moment {
    pub(super) fn at(ts: Nanos) -> Self {
        Self { ts, unloaded: None }
    }

    fn is_before(self, other: Self) -> bool {
        self.unloaded.zip(other.unloaded).map_or(self.ts < other.ts, |(ours, theirs)| ours < theirs)
    }
}

/// Something that has just been read.
pub(super) struct Fresh<T> {
    pub value: T,
    pub extent: Range<u64>,
    /// Addresses, each with the 32 bits that were there.
    pub witnesses: Vec<(u64, u32)>,
    pub bytes: usize,
}

struct Entry<T> {
    value: Arc<T>,
    end: u64,
    witnesses: Vec<(u64, u32)>,
    bytes: usize,
    /// Before this, the address may have held something else.
    since: Moment,
    /// When its witnesses last held, and the count of the stack for which they were read.
    checked: Moment,
    /// The count at which it was last known to be alive. Freed memory can stay as it was for a while, so
    /// witnesses do not show that.
    alive_at: Option<u64>,
    used: Nanos,
    has_changed: bool,
}

impl<T> Entry<T> {
    fn needs_check(&self, moment: Moment) -> bool {
        let is_calm = moment.unloaded.is_some() && moment.unloaded == self.alive_at;
        !(self.has_changed || moment.ts <= self.checked.ts || is_calm || moment.unloaded == Some(0))
    }
}

pub(super) enum Lookup<T> {
    Found(Arc<T>),
    /// There is no telling what the address held at that moment.
    Doubtful,
    Absent,
}

pub(super) struct Cache<T> {
    entries: BTreeMap<u64, Entry<T>>,
    bytes: usize,
}

impl<T> Cache<T> {
    fn entry(&self, address: u64) -> Option<(u64, &Entry<T>)> {
        let (start, entry) = self.entries.range(..=address).next_back()?;
        (address < entry.end).then_some((*start, entry))
    }

    pub(super) fn lacks(&self, address: u64) -> bool {
        self.entry(address).is_none_or(|(_, entry)| entry.has_changed)
    }

    /// Reads the witnesses of the entries at these addresses, all at once, unless they are known to
    /// have held at `moment`.
    pub(super) fn check(
        &mut self,
        addresses: impl IntoIterator<Item = u64>,
        moment: Moment,
        memory: &mut dyn Memory,
    ) {
        let entries = addresses.into_iter().filter_map(|address| self.entry(address));
        let due = BTreeMap::from_iter(entries.filter(|(_, entry)| entry.needs_check(moment)));
        if due.is_empty() {
            return;
        }
        let places = Vec::from_iter(due.values().flat_map(|it| &it.witnesses).map(|it| it.0));
        let starts = Vec::from_iter(due.into_keys());
        let ts = memory.times().now;
        let Some(words) = memory.read_now(&places) else { return };
        let mut words = words.into_iter().map(|word| word.map(|word| word as u32));
        for start in starts {
            let Some(entry) = self.entries.get_mut(&start) else { continue };
            for (_, expected) in &entry.witnesses {
                entry.has_changed |= words.next().flatten() != Some(*expected);
            }
            entry.checked = Moment { ts, unloaded: moment.unloaded.or(entry.checked.unloaded) };
        }
    }

    pub(super) fn get(
        &mut self,
        address: u64,
        moment: Moment,
        memory: &mut dyn Memory,
    ) -> Lookup<T> {
        if self.entry(address).is_some_and(|(_, entry)| entry.needs_check(moment)) {
            self.check([address], moment, memory);
        }
        let entry = self.entries.range_mut(..=address).next_back().map(|(_, entry)| entry);
        let Some(entry) = entry.filter(|entry| address < entry.end && !entry.has_changed) else {
            return Lookup::Absent;
        };
        entry.used = moment.ts;
        // If the process has gone, an entry stands unless classes are known to have been unloaded.
        let has_unloaded = moment.unloaded.is_some() && moment.unloaded != entry.checked.unloaded;
        if moment.is_before(entry.since) || entry.needs_check(moment) && has_unloaded {
            return Lookup::Doubtful;
        }
        Lookup::Found(entry.value.clone())
    }

    /// Notes that a stack had the entry at `address`. It needs no check until a class is unloaded.
    pub(super) fn prove(&mut self, address: u64, moment: Moment) {
        if let Some(entry) = self.entries.get_mut(&address)
            && moment.ts <= entry.checked.ts
            && !moment.is_before(entry.since)
        {
            entry.alive_at = moment.unloaded.or(entry.alive_at);
        }
    }

    /// Adds what was read at `now`, for a stack at `moment`. Returns it, unless the address may have held
    /// something else at `moment`.
    pub(super) fn insert(
        &mut self,
        fresh: Fresh<T>,
        moment: Moment,
        now: Moment,
    ) -> Option<Arc<T>> {
        let Fresh { value, extent, witnesses, bytes } = fresh;
        let mut was_in_use = false;
        while let Some((&start, old)) = self.entries.range(..extent.end).next_back()
            && old.end > extent.start
        {
            was_in_use |= moment.ts - old.used < RECENT;
            self.remove(start);
        }
        let is_doubtful = match moment.unloaded {
            Some(_) => moment.unloaded != now.unloaded,
            None => was_in_use,
        };
        let value = Arc::new(value);
        let bytes = bytes + ENTRY_BYTES;
        let entry = Entry {
            value: value.clone(),
            end: extent.end,
            witnesses,
            bytes,
            since: if is_doubtful { now } else { Moment::at(Nanos::MIN) },
            checked: if is_doubtful {
                Moment::at(moment.ts)
            } else {
                Moment { ts: now.ts, ..moment }
            },
            alive_at: None,
            used: moment.ts,
            has_changed: false,
        };
        self.entries.insert(extent.start, entry);
        self.bytes += bytes;
        BYTES.fetch_add(bytes, Relaxed);
        (!is_doubtful).then_some(value)
    }

    fn remove(&mut self, start: u64) {
        let bytes = self.entries.remove(&start).map_or(0, |entry| entry.bytes);
        self.bytes -= bytes;
        BYTES.fetch_sub(bytes, Relaxed);
    }

    /// Drops the least recently used half, if this cache has more than its share.
    pub(super) fn trim(&mut self) {
        if BYTES.load(Relaxed) <= MAX_BYTES || self.bytes <= MAX_BYTES / CACHES.load(Relaxed) {
            return;
        }
        let mut by_age = Vec::from_iter(self.entries.iter().map(|(start, it)| (it.used, *start)));
        by_age.sort_unstable();
        let kept = self.bytes.min(MAX_BYTES) / 2;
        for (_, start) in by_age {
            if self.bytes > kept {
                self.remove(start);
            }
        }
    }
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        CACHES.fetch_add(1, Relaxed);
        Self { entries: BTreeMap::new(), bytes: 0 }
    }
}

impl<T> Drop for Cache<T> {
    fn drop(&mut self) {
        CACHES.fetch_sub(1, Relaxed);
        BYTES.fetch_sub(self.bytes, Relaxed);
    }
}

/// Reads the witnesses at these addresses.
pub(super) fn witnesses(places: &[u64], memory: &mut dyn Memory) -> Option<Vec<(u64, u32)>> {
    places.iter().map(|&place| Some((place, memory.get(place)?))).collect()
}
