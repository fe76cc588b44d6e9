//! Works out what made a goroutine ready, or created it.
//!
//! Timers and the network poller run on whichever thread comes by, which is therefore not the waker.

use tracer_common::async_tasks::{async_event, park_reason, ready_source};
use tracer_common::goroutines::{detail, role};

use super::{Hit, PREEMPTED, field};
use crate::async_tasks::send;
use crate::kernel::{self, Task};

/// A timer's function is at most this many calls away from making a goroutine ready.
const MAX_TIMER_DEPTH: usize = 14;
/// If the runtime's time is further from ours than this, it has another clock.
const MAX_CLOCK_DISTANCE: u64 = 100_000_000;

#[inline(never)]
pub(super) fn wake(hit: &Hit, g: u64, role: u8) {
    let mut event = hit.event(g, async_event::SPAWN);
    if role != role::SPAWN {
        event.event = async_event::READY;
        (event.reason, event.detail) = hit.wait_reason(g);
    }
    let waker = field(hit.machine(), hit.layout.m_current);
    // Besides the collector, only Go's own tracer suspends goroutines.
    if event.detail == PREEMPTED
        && hit.wait_reason(waker).1 == const { detail("trace goroutine status") }
    {
        event.reason = park_reason::OTHER;
    }
    // Only the stack could tell whether this is a mutex.
    if event.detail == const { detail("semacquire") } && hit.layout.mutex_len != 0 {
        event.reason = park_reason::UNKNOWN;
    }
    let due_at = running_timer(hit);
    event.source = if role == role::INJECT && event.reason == park_reason::NET {
        ready_source::POLLER
    } else if due_at != 0 {
        event.late = kernel::now().saturating_sub(due_at).min(u32::MAX.into()) as u32;
        ready_source::TIMER
    } else if waker != 0 {
        ready_source::CALLER
    } else {
        ready_source::UNKNOWN
    };
    send(hit.thread, &mut event);
}

/// Notes when the timer was due, which its function can no longer tell.
#[inline(never)]
pub(super) fn timer_fires(hit: &Hit, skipped_arguments: u16) {
    let Some(state) = kernel::go_thread(Task::current(), true) else { return };
    let registers = hit.registers;
    let (first, second) = (registers.go_argument::<0>(), registers.go_argument::<1>());
    let third = registers.go_argument::<2>();
    let (timer, their_time) =
        if skipped_arguments == 0 { (first, second) } else { (second, third) };
    let (when, now) = (field(timer, hit.layout.timer_when), kernel::now());
    state.timer_returns_to = registers.return_address();
    // A time namespace shifts the clock.
    state.timer_due_at = match now.wrapping_sub(their_time) {
        ..MAX_CLOCK_DISTANCE => when,
        _ => now.saturating_sub(their_time.saturating_sub(when)),
    }
    .max(1);
}

/// Returns when the timer whose function is running was due, or 0. No probe sees that function
/// return, so the stack is searched for its call, until that is missing once.
#[inline(never)]
fn running_timer(hit: &Hit) -> u64 {
    let state = kernel::go_thread(Task::current(), false);
    let Some(state) = state.filter(|state| state.timer_returns_to != 0) else { return 0 };
    let mut link = hit.registers.frame_pointer();
    for _ in 0..MAX_TIMER_DEPTH {
        let [next, returns_to] = kernel::read_user_frame(link);
        if returns_to == state.timer_returns_to {
            return state.timer_due_at;
        }
        // A read that faults is slow.
        if next == 0 {
            break;
        }
        link = next;
    }
    state.timer_returns_to = 0;
    0
}
