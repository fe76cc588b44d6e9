//! Reports a goroutine that parks, with the return addresses on its stack.
//!
//! Go keeps frame pointers, so a stack costs one read for each frame. Taking it now, and not when the
//! wait turns out to be long, also gives one to a goroutine that never resumes.

use tracer_common::async_tasks::{AsyncEvent, async_event, park_reason};
use tracer_common::goroutines::{MAX_PARK_FRAMES, detail};
use tracer_common::records::{class, kind};

use super::{Hit, field};
use crate::kernel::{self, Bytes, Task, at_most};
use crate::ring;
use crate::storage::GoThread;

/// The offset of `stack.hi` in `runtime.g`, on which Go's compiler relies.
const STACK_TOP: u16 = 8;
/// A mutex parks through `gopark`, `semacquire1` and then the function that gives it away.
const MUTEX_FRAME: usize = 2;

#[inline(never)]
pub(super) fn park(hit: &Hit, g: u64) {
    let Some(state) = kernel::go_thread(Task::current(), true) else {
        return hit.report(g, async_event::PARK, 0);
    };
    let (reason, words) = hit.wait_reason(g);
    state.parked = AsyncEvent { reason, detail: words, ..hit.event(g, async_event::PARK) };
    // A stack gives way to the events themselves.
    let wants_stack = ring::is_on(class::WAIT_STACKS) && ring::is_nearly_empty();
    let may_be_mutex = words == const { detail("semacquire") } && hit.layout.mutex_len != 0;
    let frames = if wants_stack || may_be_mutex { walk(hit, g, state) } else { 0 };
    if may_be_mutex && frames > MUTEX_FRAME {
        let start =
            hit.registers.instruction_pointer().wrapping_add_signed(hit.layout.mutex_distance);
        if state.frames[MUTEX_FRAME].wrapping_sub(start) < hit.layout.mutex_len.into() {
            state.parked.reason = park_reason::MUTEX;
        }
    }
    let event = &mut state.parked;
    (event.ts, event.kind, event.key) = (kernel::now(), kind::ASYNC, hit.thread.key);
    let frames = at_most::<MAX_PARK_FRAMES>(if wants_stack { frames } else { 0 });
    let record = Bytes::prefix(event, size_of::<AsyncEvent>() + 8 * frames);
    ring::send_or_lose(class::ASYNC, event.ts, record);
}

/// Fills in the frames, and returns how many there are. Where C has called Go, the chain leaves the
/// goroutine's stack, and the walk ends.
#[inline(never)]
fn walk(hit: &Hit, g: u64, state: &mut GoThread) -> usize {
    state.frames[0] = field(g, hit.layout.g_saved_ip);
    let (mut link, top) = (field(g, hit.layout.g_saved_fp), field(g, STACK_TOP));
    for depth in 1..MAX_PARK_FRAMES {
        let [next, returns_to] = kernel::read_user_frame(link);
        state.frames[depth] = returns_to;
        if next.wrapping_sub(link + 1) >= top.wrapping_sub(link + 1) {
            return depth + 1;
        }
        link = next;
    }
    MAX_PARK_FRAMES
}
