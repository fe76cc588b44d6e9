//! The records of counted perf events.

use bytemuck::{Pod, Zeroable};

use super::ThreadKey;

/// An interval on a CPU has ended. The record is followed by one [`Reading`] for each counter, with
/// its growth over that interval.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Counts {
    pub ts: u64,
    pub kind: u8,
    /// The thread had the CPU, and was in scope, for the whole interval. Otherwise the readings are
    /// not valid.
    pub whole: u8,
    pub _pad: [u8; 2],
    pub key: ThreadKey,
    /// When the interval began, or 0 if its beginning was not seen.
    pub since: u64,
}

/// The kernel's `bpf_perf_event_value`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Reading {
    pub count: u64,
    /// How long the counter was enabled, in nanoseconds.
    pub enabled: u64,
    /// The part of `enabled` for which the counter had a slot in the PMU.
    pub running: u64,
}

impl Reading {
    /// The reading of a counter that this CPU lacks, or lacked at the previous reading.
    pub const NONE: Self = Self { count: 0, enabled: 0, running: 0 };

    /// Returns the growth since an `earlier` reading of the same counter.
    #[inline(always)]
    pub const fn since(self, earlier: Self) -> Self {
        if earlier.enabled == 0 || self.enabled < earlier.enabled {
            return Self::NONE;
        }
        self.minus(earlier)
    }

    #[inline(always)]
    pub const fn minus(self, other: Self) -> Self {
        Self {
            count: self.count.wrapping_sub(other.count),
            enabled: self.enabled.wrapping_sub(other.enabled),
            running: self.running.wrapping_sub(other.running),
        }
    }

    #[inline(always)]
    pub const fn plus(self, other: Self) -> Self {
        Self {
            count: self.count.wrapping_add(other.count),
            enabled: self.enabled.wrapping_add(other.enabled),
            running: self.running.wrapping_add(other.running),
        }
    }
}
