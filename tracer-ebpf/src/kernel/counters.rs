//! Perf counters, and where each CPU keeps its latest readings of them.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::AtomicU64;

use aya_ebpf::btf_maps::{ArrayOfMaps, PerCpuArray, PerfEventArray};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::btf_map;
use tracer_common::records::{Counts, MAX_COUNTERS, Reading};

use super::setting;

/// The recorder creates the inner map, because aya's own map type allows only one event for each
/// CPU.
#[btf_map]
static COUNTERS: ArrayOfMaps<PerfEventArray, 1> = ArrayOfMaps::new();

#[btf_map]
static COUNTER_STATES: PerCpuArray<CounterState, 1> = PerCpuArray::new();

/// One CPU's latest readings, and its buffer for the next record.
#[repr(C)]
pub struct CounterState {
    /// A program is changing the other fields. Only programs on this CPU use the flag, so it needs
    /// no memory barrier.
    pub busy: AtomicU64,
    /// The `OnCpuSpan` to which the open interval belongs, and when that interval began.
    pub owner: AtomicU64,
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
pub fn counter_state() -> Option<&'static mut CounterState> {
    // SAFETY: the value belongs to this CPU, and `busy` keeps out a program that interrupts
    // another.
    COUNTER_STATES.get_ptr_mut(0).map(|counter_state| unsafe { &mut *counter_state })
}

/// The array of perf events: the counters of CPU 0, then those of CPU 1, and so on.
#[derive(Clone, Copy)]
pub struct Counters(*mut c_void);

impl Counters {
    #[inline(always)]
    pub fn get() -> Option<Self> {
        COUNTERS.get(0).map(|map| Self(ptr::from_ref(map).cast_mut().cast()))
    }

    /// Reads a counter. An empty slot gives [`Reading::NONE`].
    #[inline(always)]
    pub fn read(self, slot: u32, now: u64) -> Reading {
        if setting!(counter_times) == 0 {
            // The recorder pins the counters in this case, and reading one that is not on the PMU
            // is an error.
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
