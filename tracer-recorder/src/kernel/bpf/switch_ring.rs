//! Reading one CPU's lane of switches. `tracer-ebpf/src/switch_ring.rs` says what that is.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tracer_common::shared::SwitchSlot;

use super::Shared;
use crate::records::{Backlog, RecordBuffer, RecordStream};

const SLOT: usize = size_of::<SwitchSlot>();

pub struct SwitchRing {
    cpu: u32,
    shared: Arc<Shared>,
    slots: u64,
    /// As of before the CPU's ring is drained, so that no switch overtakes a record that it needs.
    head: Cell<u64>,
}

impl SwitchRing {
    /// A quarter as large as a ring.
    pub fn slots(ring_size: u32) -> u32 {
        (ring_size / 128).min(1 << 16)
    }

    pub fn new(cpu: u32, shared: Arc<Shared>, ring_size: u32) -> Self {
        Self { cpu, shared, slots: Self::slots(ring_size).into(), head: Cell::new(0) }
    }

    /// The first word of the slot at this position.
    fn word(&self, position: u64) -> usize {
        (u64::from(self.cpu) * self.slots + position % self.slots) as usize * (SLOT / 8)
    }

    /// The positions of the switches up to `until`. Their times rise, so it is a binary search.
    fn pending(&self, until: u64) -> std::ops::Range<u64> {
        let tail = self.shared.cpus()[self.cpu as usize].switch_tail.load(Relaxed);
        let (mut low, mut high) = (tail, self.head.get());
        while low < high {
            let middle = low.midpoint(high);
            if self.shared.switch_rings.word(self.word(middle) + 1).load(Relaxed) <= until {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        tail..low
    }
}

impl RecordStream for SwitchRing {
    fn cpu(&self) -> u32 {
        self.cpu
    }

    fn backlog(&self, until: u64, _: usize) -> Backlog {
        self.head.set(self.shared.cpus()[self.cpu as usize].switch_head.load(Acquire));
        Backlog { bytes: self.pending(until).count() * SLOT, blocked_after: None }
    }

    fn drain(&mut self, until: u64, out: &mut RecordBuffer) {
        let pending = self.pending(until);
        let (mut tail, end) =
            (pending.start, pending.end.min(pending.start + (out.room() / SLOT) as u64));
        while tail < end {
            let (first, count) =
                (self.word(tail), (end - tail).min(self.slots - tail % self.slots));
            // SAFETY: these slots lie before the head, and are handed back only below.
            out.extend(unsafe {
                self.shared.switch_rings.words(first..first + count as usize * SLOT / 8)
            });
            tail += count;
        }
        self.shared.cpus()[self.cpu as usize].switch_tail.store(tail, Release);
    }
}
