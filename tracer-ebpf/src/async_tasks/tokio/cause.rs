//! Finds what has woken a task, by walking up the stack through the calls that the planner knows.

use tracer_common::async_tasks::{AsyncEvent, park_reason};
use tracer_common::tokio::CallSite;

use super::header::word;
use crate::kernel::{Registers, X86};
use crate::storage::TokioThread;

const MAX_FRAMES: usize = 12;
/// arm64 signs a return address in the bits above these.
const ADDRESS: u64 = (1 << 48) - 1;

/// Fills in what the stack says of the event's reason and source. It must be called at a function's
/// entry.
#[inline(never)]
pub fn find(registers: Registers, state: &mut TokioThread) {
    (state.ip, state.fp) = (registers.return_address(), registers.frame_pointer());
    state.sp = registers.stack_pointer() + if X86 { 8 } else { 0 };
    for _ in 0..MAX_FRAMES {
        if !step(state) {
            break;
        }
    }
}

#[inline(never)]
fn step(state: &mut TokioThread) -> bool {
    let site = CallSite::from_row(state.row(state.ip & ADDRESS));
    let event = &mut state.event;
    if site.flags & CallSite::DEFERRED != 0 {
        // The task has been ready ever since it left its thread.
        event.late = AsyncEvent::ALL_ALONG;
    } else if site.reason != park_reason::UNKNOWN {
        (event.reason, event.source, event.detail) = (site.reason, site.source, site.detail);
    }
    if site.frame == 0 {
        return false;
    }
    let base = if site.flags & CallSite::FROM_FP != 0 { state.fp } else { state.sp };
    state.sp = base + 8 * u64::from(site.frame);
    state.ip = word(state.sp - 8 * u64::from(site.return_at));
    if site.fp_at != 0 {
        state.fp = word(state.sp - 8 * u64::from(site.fp_at));
    }
    true
}
