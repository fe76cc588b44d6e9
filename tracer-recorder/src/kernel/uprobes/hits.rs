//! Counts how often each function's probes have been hit. Any thread of the recorder may read the
//! counts.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock, PoisonError};

use tracer_common::probes::{Hits, ProbeSettings};
use tracer_format::schema::OptionalClass;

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
    /// The ids of the class `calls` come first. Those of files with OpenSSL, and then those of files
    /// with an async runtime, begin at these.
    first_ids: [u16; 2],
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
        let first_ids = [settings.call_functions, settings.functions - 1 - settings.async_files]
            .map(|it| it as u16);
        Ok(Self {
            hits,
            slots,
            first_ids,
            linker,
            cost: OnceLock::new(),
            over_rate: Mutex::default(),
        })
    }

    /// Returns the totals of the class `calls`, indexed by function id.
    pub fn totals(&self) -> Vec<HitTotals> {
        self.totals_of(OptionalClass::Calls)
    }

    pub fn ids_of(&self, class: OptionalClass) -> Range<u16> {
        let [openssl, runtimes] = self.first_ids;
        match class {
            OptionalClass::Calls => 0..openssl,
            OptionalClass::Requests => openssl..runtimes,
            OptionalClass::Async => runtimes..(self.slots - 1) as u16,
            _ => 0..0,
        }
    }

    pub fn totals_of(&self, class: OptionalClass) -> Vec<HitTotals> {
        let ids = self.ids_of(class);
        self.sum(ids.start.into()..ids.end.into())
    }

    /// Returns how many calls the probes with this id have seen.
    pub fn entries(&self, id: u16) -> u64 {
        self.sum(id.into()..usize::from(id) + 1)[0].entries
    }

    /// The loads are Relaxed, because each counter only grows and publishes no other memory.
    fn sum(&self, ids: Range<usize>) -> Vec<HitTotals> {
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
