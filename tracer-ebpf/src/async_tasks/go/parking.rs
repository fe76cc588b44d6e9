//! Reports a goroutine that parks, with the return addresses on its stack.
//!
//! Go keeps frame pointers, so most stacks cost one read. Taking it now, and not when the wait turns
//! out to be long, also gives one to a goroutine that never resumes.

use tracer_common::async_tasks::{async_event, park_reason};
use tracer_common::goroutines::{MAX_PARK_FRAMES, MUTEX_FRAME, STACK_TOP, detail};
use tracer_common::records::class;

use super::Hit;
use crate::kernel::{self, at_most, read_opaque};
use crate::ring;
use crate::storage::{GoThread, STACK_WINDOW};

#[inline(never)]
pub(super) fn park(hit: &mut Hit, g: u64) {
    if !hit.begin(g, async_event::PARK) {
        return;
    }
    hit.explain();
    // A stack gives way to the events themselves.
    let wants_stack = ring::is_on(class::WAIT_STACKS) && ring::is_nearly_empty();
    let may_be_mutex =
        hit.state.event.detail == const { detail("semacquire") } && hit.layout.mutex_len != 0;
    if wants_stack || may_be_mutex {
        walk(hit);
    }
    let frames = read_opaque(&hit.state.depth);
    if may_be_mutex {
        let site = hit.registers.instruction_pointer();
        let start = site.wrapping_add_signed(hit.layout.mutex_from_site.into());
        if frames <= MUTEX_FRAME {
            hit.state.event.reason = park_reason::UNKNOWN;
        } else if hit.state.frames[MUTEX_FRAME].wrapping_sub(start) < hit.layout.mutex_len.into() {
            hit.state.event.reason = park_reason::MUTEX;
        }
    }
    hit.send(if wants_stack { frames } else { 0 });
}

#[inline(never)]
fn walk(hit: &mut Hit) {
    hit.state.frames[0] = hit.word(hit.layout.g_saved_ip);
    (hit.state.link, hit.state.top) = (hit.word(hit.layout.g_saved_fp), hit.word(STACK_TOP));
    let state = &mut *hit.state;
    (state.depth, state.window_start) = (1, 0);
    // `bpf_loop` needs BTF for its callback, which this program is loaded without.
    for _ in 1..MAX_PARK_FRAMES {
        if !step(state) {
            break;
        }
    }
}

/// Adds a frame, and returns whether another follows. Where C has called Go, the chain leaves the
/// goroutine's stack, and ends.
#[inline(never)]
fn step(state: &mut GoThread) -> bool {
    let (link, top) = (state.link, state.top);
    if link.wrapping_sub(state.window_start) > STACK_WINDOW as u64 - 16 {
        let len = at_most::<STACK_WINDOW>(top.wrapping_sub(link) as usize);
        if !kernel::read_user_words(&mut state.window, len, link) {
            return false;
        }
        state.window_start = link;
    }
    let offset = link.wrapping_sub(read_opaque(&state.window_start)) as usize;
    let index = at_most::<{ STACK_WINDOW / 8 - 2 }>(offset / 8);
    let depth = at_most::<{ MAX_PARK_FRAMES - 1 }>(read_opaque(&state.depth));
    (state.link, state.frames[depth]) = (state.window[index], state.window[index + 1]);
    state.depth = depth + 1;
    link < state.link && state.link.wrapping_add(16) <= top && state.link < top
}
