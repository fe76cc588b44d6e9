//! Each CPU's lane: a ring in plain memory, for the switches about which there is nothing else to say.
//!
//! A BPF ring takes two helper calls and a lock for a record. A lane has one writer, which runs with
//! interrupts off, and needs neither. What a lane does not take goes to the ring, so it loses nothing.

use tracer_common::records::{Switch, class};
use tracer_common::shared::SwitchSlot;

use crate::kernel::{self, SharedWord, X86, setting};
use crate::ring;

#[inline(always)]
pub fn send(switch: &Switch) -> bool {
    let (cpu, slots) = (kernel::this_cpu(), setting!(switch_slots));
    let Some(state) = kernel::cpu_state(cpu) else { return false };
    let head = state.switch_head.read();
    let used = head.wrapping_sub(state.switch_tail.read());
    // The end of a loss is marked in the ring.
    if used >= slots.into() || state.losses[class::SCHED as usize].open.read() != 0 {
        return false;
    }
    let Some(slot) = kernel::switch_slot(cpu * slots + (head as u32 & (slots - 1))) else {
        return false;
    };
    *slot = SwitchSlot { len: size_of::<Switch>() as u64, switch: *switch };
    if X86 {
        // It never reorders stores.
        kernel::barrier();
        state.switch_head.write(head + 1);
    } else {
        kernel::publish(&state.switch_head, head + 1);
    }
    if used == u64::from(slots / 2) {
        ring::send_wakeup(switch.ts);
    }
    true
}
