//! Counts how often each function's probes have been hit. Any thread of the recorder may read the
//! counts.

use std::io;
use std::ops::Range;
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
    /// So many of the first ids are for the class `calls`, and the others for files with OpenSSL.
    calls: usize,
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
        let calls = settings.call_functions as usize;
        Ok(Self { hits, slots, calls, linker, cost: OnceLock::new(), over_rate: Mutex::default() })
    }

    /// Returns the totals of the class `calls`, indexed by function id.
    pub fn totals(&self) -> Vec<HitTotals> {
        self.totals_of(0..self.calls)
    }

    pub fn openssl_ids(&self) -> Range<u16> {
        self.calls as u16..(self.slots - 1) as u16
    }

    pub fn openssl_totals(&self) -> Vec<HitTotals> {
        self.totals_of(self.calls..self.slots - 1)
    }

    /// Returns how many calls the probes with this id have seen.
    pub fn openssl_calls(&self, id: u16) -> u64 {
        self.totals_of(id.into()..usize::from(id) + 1)[0].entries
    }

    /// The loads are Relaxed, because each counter only grows and publishes no other memory.
    fn totals_of(&self, ids: Range<usize>) -> Vec<HitTotals> {
        let mut totals = vec![HitTotals::default(); ids.len()];
        // SAFETY: `Hits` is made of atomic words.
        for shard in unsafe { self.hits.as_atomics::<Hits>() }.chunks(self.slots) {
            for (total, hits) in totals.iter_mut().zip(&shard[ids.clone()]) {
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
