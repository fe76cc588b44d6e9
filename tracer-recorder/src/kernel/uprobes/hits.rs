//! Counts how often each function's probes have been hit. Any thread of the recorder may read the
//! counts.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock, PoisonError};

use tracer_common::probes::{Hits, ProbeSettings};

use super::cost::{self, TrapCost};
use super::links::Linker;
use crate::kernel::mapping::Mapping;

/// The fields of [`Hits`], summed over all CPUs.
#[derive(Clone, Copy, Debug, Default)]
pub struct HitTotals {
    pub entries: u64,
    pub inside: u64,
    pub outside: u64,
    pub filtered: u64,
    pub skipped: u64,
}

pub struct HitCounters {
    hits: Mapping,
    /// The number of function ids. The last one belongs to no function, and counts the hits with
    /// which their cost is measured.
    slots: usize,
    pub(super) linker: Linker,
    cost: OnceLock<Option<TrapCost>>,
    over_rate: Mutex<Vec<u16>>,
}

impl HitCounters {
    pub(super) fn new(
        map: BorrowedFd,
        settings: ProbeSettings,
        linker: Linker,
    ) -> io::Result<Self> {
        let slots = settings.functions as usize;
        let hits =
            Mapping::new(map, 0, slots * settings.shards as usize * size_of::<Hits>(), true)?;
        Ok(Self { hits, slots, linker, cost: OnceLock::new(), over_rate: Mutex::default() })
    }

    /// Returns the totals, indexed by function id. The loads are Relaxed, because each counter only
    /// grows and publishes no other memory.
    pub fn totals(&self) -> Vec<HitTotals> {
        let mut totals = vec![HitTotals::default(); self.slots - 1];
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

    /// Returns the cost of a hit. The first call measures it, which takes some tens of
    /// milliseconds.
    pub fn cost(&self) -> Option<TrapCost> {
        *self.cost.get_or_init(|| {
            let measured = cost::measure(&self.linker, (self.slots - 1) as u16);
            measured.inspect_err(|error| log::debug!("cannot time a probe: {error:#}")).ok()
        })
    }

    /// Returns the functions that have exceeded the rate limit, in the order in which they did.
    pub fn over_rate(&self) -> Vec<u16> {
        self.over_rate.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(in crate::kernel) fn note_over_rate(&self, function: u16) {
        self.over_rate.lock().unwrap_or_else(PoisonError::into_inner).push(function);
    }
}
