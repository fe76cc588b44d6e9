//! How often each function's probes have been hit, as any thread of the recorder may ask.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock, PoisonError};

use tracer_common::probes::{Hits, ProbeSettings};

use super::cost::{self, TrapCost};
use super::links::Linker;
use crate::kernel::mapping::Mapping;

/// The fields of [`Hits`], over all CPUs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub entries: u64,
    pub inside: u64,
    pub outside: u64,
    pub filtered: u64,
    pub skipped: u64,
}

pub struct Meter {
    hits: Mapping,
    /// The last is no function, and counts the hits by which their cost is measured.
    slots: usize,
    pub(super) linker: Linker,
    cost: OnceLock<Option<TrapCost>>,
    detached: Mutex<Vec<(u16, u8)>>,
}

impl Meter {
    pub(super) fn new(
        map: BorrowedFd,
        settings: ProbeSettings,
        linker: Linker,
    ) -> io::Result<Self> {
        let slots = settings.functions as usize;
        let hits =
            Mapping::new(map, 0, slots * settings.shards as usize * size_of::<Hits>(), true)?;
        Ok(Self { hits, slots, linker, cost: OnceLock::new(), detached: Mutex::default() })
    }

    /// By function.
    pub fn totals(&self) -> Vec<Totals> {
        let mut totals = vec![Totals::default(); self.slots - 1];
        // SAFETY: `Hits` is made of atomic words.
        for shard in unsafe { self.hits.as_atomics::<Hits>() }.chunks(self.slots) {
            for (total, hits) in totals.iter_mut().zip(shard) {
                total.entries += hits.entries.load(Relaxed);
                total.inside += hits.inside.load(Relaxed);
                total.outside += hits.outside.load(Relaxed);
                total.filtered += hits.filtered.load(Relaxed);
                total.skipped += hits.skipped.load(Relaxed);
            }
        }
        totals
    }

    /// Measured when it is first asked for, which takes some tens of milliseconds.
    pub fn cost(&self) -> Option<TrapCost> {
        *self.cost.get_or_init(|| {
            let measured = cost::measure(&self.linker, (self.slots - 1) as u16);
            measured.inspect_err(|error| log::debug!("cannot time a probe: {error:#}")).ok()
        })
    }

    /// Whether this kernel takes each site out by itself, and waits after each.
    pub fn detaches_slowly(&self) -> bool {
        !self.linker.multi
    }

    /// The functions that were detached, in that order, each with its `Detached::why`.
    pub fn detached(&self) -> Vec<(u16, u8)> {
        self.detached.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn note_detached(&self, function: u16, why: u8) {
        self.detached.lock().unwrap_or_else(PoisonError::into_inner).push((function, why));
    }
}
