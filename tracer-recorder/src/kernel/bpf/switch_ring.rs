//! Reads one CPU's switch ring: a ring of fixed slots for context switches, which is cheaper to
//! write than a BPF ring. `tracer-ebpf/src/switch_ring.rs` is the writer.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tracer_common::shared::SwitchSlot;

use crate::kernel::shared::Shared;
use crate::records::{Backlog, RecordBuffer, RecordStream};

const SLOT: usize = size_of::<SwitchSlot>();

pub struct SwitchRing {
    cpu: u32,
    shared: Arc<Shared>,
    slots: u64,
    /// The head as of the last call of `backlog`, which comes before the CPU's BPF ring is drained.
    /// Any record that one of these switches depends on is therefore drained with it.
    head: Cell<u64>,
}

impl SwitchRing {
    /// Returns the number of slots, which hold a quarter as many bytes of switches as the BPF
    /// ring's size.
    pub fn slots(ring_size: u32) -> u32 {
        (ring_size / 128).min(1 << 16)
    }

    pub fn new(cpu: u32, shared: Arc<Shared>, ring_size: u32) -> Self {
        Self { cpu, shared, slots: Self::slots(ring_size).into(), head: Cell::new(0) }
    }

    /// Returns the index of the first word of the slot at this position.
    fn word(&self, position: u64) -> usize {
        (u64::from(self.cpu) * self.slots + position % self.slots) as usize * (SLOT / 8)
    }

    /// Returns the positions of the unread switches up to the time `until`. Their times increase,
    /// so this is a binary search.
    fn pending(&self, until: u64) -> std::ops::Range<u64> {
        // Relaxed is enough here. Only this thread writes the tail, and the Acquire load of the
        // head has already made the slots before it visible.
        let tail = self.shared.cpus()[self.cpu as usize].switch_tail.load(Relaxed);
        let mut low = tail;
        let mut high = self.head.get();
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
        // Acquire pairs with the eBPF program's store of the head, which is a plain store on x86-64
        // and an atomic exchange on arm64. It makes visible the slots before the head, and the
        // records that the CPU wrote to its BPF ring before them.
        self.head.set(self.shared.cpus()[self.cpu as usize].switch_head.load(Acquire));
        Backlog { bytes: self.pending(until).count() * SLOT, blocked_after: None }
    }

    fn drain(&mut self, until: u64, out: &mut RecordBuffer) {
        let pending = self.pending(until);
        let mut tail = pending.start;
        let end = pending.end.min(pending.start + (out.free_bytes() / SLOT) as u64);
        while tail < end {
            let first = self.word(tail);
            let count = (end - tail).min(self.slots - tail % self.slots);
            // SAFETY: these slots lie before the head, and they are only released to the writer
            // below.
            out.extend(unsafe {
                self.shared.switch_rings.words(first..first + count as usize * SLOT / 8)
            });
            tail += count;
        }
        // Release keeps the reads above before this store. The eBPF program writes a slot only
        // after a branch on the tail, so it cannot overwrite one that is still being copied.
        self.shared.cpus()[self.cpu as usize].switch_tail.store(tail, Release);
    }
}
