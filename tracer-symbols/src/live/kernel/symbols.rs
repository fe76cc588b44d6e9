//! Keeps the kernel's names true to the time of the records that are being read.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use super::files::{KernelFiles, Snapshot};
use super::generated::{Generated, KernelChange};
use super::kallsyms::KernelFrame;
use crate::address::Address;

/// After this many addresses of code that can change have been named, all count as outdated.
const MAX_ASKED: usize = 1 << 16;

pub(crate) struct KernelSymbols {
    files: KernelFiles,
    now: fn() -> u64,
    /// The first snapshot is read in the background, or else when it is first needed.
    current: Option<Snapshot>,
    loading: Option<JoinHandle<Snapshot>>,
    /// A later snapshot, with the time from which it holds. Records may still come from before then.
    next: Option<(u64, Snapshot)>,
    generated: Generated,
    /// The modules of `current` are known to have been loaded until this time.
    checked_until: u64,
    uevent_number: Option<u64>,
    /// The addresses outside the kernel's own code whose answers the caller may have kept.
    asked: BTreeSet<u64>,
    is_outdated: bool,
}

impl KernelSymbols {
    /// `root` holds `proc` and `sys`, and `now` reads the clock that the records are stamped with.
    pub(crate) fn new(root: PathBuf, now: fn() -> u64) -> Self {
        Self {
            files: KernelFiles { root },
            now,
            current: None,
            loading: None,
            next: None,
            generated: Generated::default(),
            checked_until: 0,
            uevent_number: None,
            asked: BTreeSet::new(),
            is_outdated: false,
        }
    }

    pub(crate) fn preload(&mut self) {
        if self.loading.is_none() && self.next.is_none() {
            let files = self.files.clone();
            let thread = thread::Builder::new().name("kallsyms".into());
            self.loading = thread.spawn(move || files.snapshot()).ok();
        }
    }

    fn current(&mut self) -> &mut Snapshot {
        self.current.get_or_insert_with(|| {
            let loaded = self.loading.take().and_then(|thread| thread.join().ok());
            loaded.unwrap_or_else(|| self.files.snapshot())
        })
    }

    pub(crate) fn function(&mut self, Address(address): Address) -> Option<KernelFrame> {
        let table = &self.current().table;
        let listed = table.function(address);
        if table.is_fixed(address) {
            return listed;
        }
        self.asked.insert(address);
        self.is_outdated |= self.asked.len() > MAX_ASKED;
        self.generated.function(address).cloned().or(listed)
    }

    pub(crate) fn apply(&mut self, change: KernelChange) {
        let range = match &change {
            KernelChange::Added(range, _) | KernelChange::Removed(range) => range.clone(),
            KernelChange::Unknown => 0..u64::MAX,
        };
        if range.is_empty() {
            return;
        }
        self.is_outdated |= self.asked.range(range.clone()).next().is_some();
        if let (KernelChange::Removed(_), Some(current)) = (&change, &mut self.current) {
            current.table.forget_generated(&range);
        }
        self.generated.apply(change);
    }

    /// Prepares to name the addresses of the time `ts`. Returns whether any earlier answer no longer
    /// holds.
    pub(crate) fn advance(&mut self, ts: u64) -> bool {
        if ts > self.checked_until {
            self.follow_modules(ts);
        }
        if self.is_outdated {
            self.asked.clear();
        }
        std::mem::take(&mut self.is_outdated)
    }

    /// Records are read in batches, some time after they were made. A module that is still loaded now
    /// was there for all of them, so one look serves a whole batch.
    fn follow_modules(&mut self, ts: u64) {
        self.current();
        self.checked_until = (self.now)();
        if let Some((_, snapshot)) = self.next.take_if(|(since, _)| *since <= ts) {
            self.current = Some(snapshot);
            self.is_outdated |= !self.asked.is_empty();
            self.uevent_number = None;
        }
        if let Some(thread) = self.loading.take_if(|thread| thread.is_finished()) {
            self.next = thread.join().ok().map(|snapshot| ((self.now)(), snapshot));
        }

        let number = self.files.uevent_number();
        if number.is_some() && number == self.uevent_number {
            return;
        }
        self.uevent_number = number;
        let loaded = self.files.modules();
        let Snapshot { table, modules } = self.current();
        let known = modules.len();
        modules.retain(|module| loaded.contains(module));
        let kept = modules.len();
        table.keep_modules(modules);
        self.is_outdated |= kept < known && !self.asked.is_empty();
        if kept < loaded.len() {
            self.preload();
        }
    }
}
