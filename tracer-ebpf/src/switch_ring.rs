//! Each CPU's switch ring: a ring of fixed slots in a mapped array, for the context switches that
//! need no other record.
//!
//! A BPF ring costs two helper calls and a lock for each record. A switch ring needs neither,
//! because it has one writer, which runs with interrupts off. A switch that it does not take goes
//! to the BPF ring, so the switch ring itself never loses one. The recorder's
//! `kernel/bpf/switch_ring.rs` is the reader.

use tracer_common::records::{Switch, class};
use tracer_common::shared::SwitchSlot;

use crate::kernel::{self, SharedWord, X86, setting};
use crate::ring;

/// Writes a switch. Returns false if it must go to the BPF ring instead.
#[inline(always)]
pub fn send(switch: &Switch) -> bool {
    let (cpu, slots) = (kernel::this_cpu(), setting!(switch_slots));
    let Some(state) = kernel::cpu_state(cpu) else { return false };
    // Only this program writes the head, so a plain load sees its latest value.
    //
    // The load of the tail pairs with the recorder's Release store, which follows its reads of the
    // slots. A plain load is enough, because the slot is only written after a branch on the value.
    // Neither x86-64 nor arm64 makes a store visible before a load that it depends on in this way,
    // and the kernel's perf ring relies on the same rule. An outdated tail only makes the ring look
    // fuller.
    let head = state.switch_head.read();
    let used = head.wrapping_sub(state.switch_tail.read());
    // During a loss, switches go to the BPF ring, which is where the end of the loss is marked.
    if used >= slots.into() || state.losses[class::SCHED as usize].open.read() != 0 {
        return false;
    }
    let Some(slot) = kernel::switch_slot(cpu * slots + (head as u32 & (slots - 1))) else {
        return false;
    };
    *slot = SwitchSlot { len: size_of::<Switch>() as u64, switch: *switch };
    // The store to the head publishes the slot, and any record that this CPU wrote to its BPF ring
    // before. It pairs with the recorder's Acquire load of the head.
    if X86 {
        // x86-64 never reorders stores with each other, so only the compiler must be stopped.
        kernel::barrier();
        state.switch_head.write(head + 1);
    } else {
        // arm64 does reorder them, and BPF has no store-release on every supported kernel, so this
        // is an atomic exchange.
        kernel::publish(&state.switch_head, head + 1);
    }
    if used == u64::from(slots / 2) {
        ring::send_wakeup(switch.ts);
    }
    true
}
