//! Perf counters, and where each CPU keeps its latest readings of them.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::AtomicU64;

use aya_ebpf::btf_maps::{ArrayOfMaps, PerCpuArray, PerfEventArray};
use aya_ebpf::macros::btf_map;
use tracer_common::records::{Counts, MAX_COUNTERS, Reading};

use super::{helpers, setting};

/// The recorder makes the inner map, since aya allows only one event for each CPU in its own.
#[btf_map]
static COUNTERS: ArrayOfMaps<PerfEventArray, 1> = ArrayOfMaps::new();

#[btf_map]
static TALLIES: PerCpuArray<Tally, 1> = PerCpuArray::new();

#[repr(C)]
pub struct Tally {
    /// A program is at work on the rest.
    pub busy: AtomicU64,
    /// Whose stretch is open, and since when.
    pub holder: AtomicU64,
    pub since: AtomicU64,
    pub latest: [Reading; MAX_COUNTERS],
    pub record: CountsBuffer,
}

#[repr(C)]
pub struct CountsBuffer {
    pub counts: Counts,
    pub growth: [Reading; MAX_COUNTERS],
}

#[inline(always)]
pub fn tally() -> Option<&'static mut Tally> {
    // SAFETY: it is this CPU's, and `busy` keeps out a program that interrupts another.
    TALLIES.get_ptr_mut(0).map(|tally| unsafe { &mut *tally })
}

/// The counters of CPU 0, then those of CPU 1, and so on.
#[derive(Clone, Copy)]
pub struct Counters(*mut c_void);

impl Counters {
    #[inline(always)]
    pub fn get() -> Option<Self> {
        COUNTERS.get(0).map(|map| Self(ptr::from_ref(map).cast_mut().cast()))
    }

    /// [`Reading::NONE`] for an empty slot.
    #[inline(always)]
    pub fn read(self, slot: u32, now: u64) -> Reading {
        if setting!(counter_times) == 0 {
            // The counters are pinned then: one that is not on the PMU is an error to read.
            // SAFETY: the pointer is an array of perf events.
            let count = unsafe { helpers::bpf_perf_event_read(self.0, slot.into()) };
            let failed = (-4095..0).contains(&(count as i64));
            return if failed {
                Reading::NONE
            } else {
                Reading { count, enabled: now, running: now }
            };
        }
        let mut reading = Reading::NONE;
        let (to, size) = ((&raw mut reading).cast(), size_of::<Reading>() as u32);
        // SAFETY: the helper fills the size given, with zeros if it fails.
        unsafe { helpers::bpf_perf_event_read_value(self.0, slot.into(), to, size) };
        reading
    }
}
