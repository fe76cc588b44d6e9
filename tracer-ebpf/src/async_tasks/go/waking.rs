//! Works out what made a goroutine ready, or created it.
//!
//! Timers and the network poller run on whichever thread comes by, which is therefore not the waker.

use tracer_common::async_tasks::{async_event, park_reason, ready_source};
use tracer_common::goroutines::{detail, role};

use super::{Hit, PREEMPTED, field};
use crate::kernel;

/// A timer's function is at most this many calls away from making a goroutine ready.
const MAX_TIMER_DEPTH: usize = 14;
/// If the runtime's time is further from ours than this, it has another clock.
const MAX_CLOCK_DISTANCE: u64 = 100_000_000;

#[inline(never)]
pub(super) fn wake(hit: &mut Hit, g: u64, role: u8) {
    if !hit.begin(g, if role == role::SPAWN { async_event::SPAWN } else { async_event::READY }) {
        return;
    }
    if role != role::SPAWN {
        hit.explain();
    }
    if role == role::INJECT && hit.state.event.reason == park_reason::NET {
        hit.state.event.source = ready_source::POLLER;
    } else if is_in_timer(hit) {
        let late = kernel::now().saturating_sub(hit.state.timer_due_at);
        (hit.state.event.late, hit.state.event.late_high) = (late as u32, (late >> 32) as u16);
        hit.state.event.source = ready_source::TIMER;
    } else {
        credit_caller(hit);
    }
    // Only the stack could tell whether this is a mutex.
    if hit.state.event.detail == const { detail("semacquire") } && hit.layout.mutex_len != 0 {
        hit.state.event.reason = park_reason::UNKNOWN;
    }
    hit.send(0);
}

/// A thread without a goroutine is in the scheduler, which is nobody's waker.
#[inline(always)]
fn credit_caller(hit: &mut Hit) {
    let waker = field(hit.machine(), hit.layout.m_current);
    if waker == 0 {
        return;
    }
    hit.state.event.source = ready_source::CALLER;
    // Besides the collector, only Go's own tracer suspends goroutines.
    if hit.state.event.detail == PREEMPTED {
        let (_, doing) = hit.wait_reason(field(waker, hit.layout.g_wait_reason) as u8);
        if doing == const { detail("trace goroutine status") } {
            hit.state.event.reason = park_reason::OTHER;
        }
    }
}

/// Notes when the timer was due, which its function can no longer tell.
#[inline(never)]
pub(super) fn timer_fires(hit: &mut Hit, timer: u64, their_time: u64) {
    let (when, now) = (field(timer, hit.layout.timer_when), kernel::now());
    hit.state.timer_returns_to = hit.registers.return_address();
    // A time namespace shifts the clock.
    hit.state.timer_due_at = match now.wrapping_sub(their_time) {
        _ if when == 0 => now,
        ..MAX_CLOCK_DISTANCE => when,
        _ => now.saturating_sub(their_time.saturating_sub(when)),
    };
}

/// Returns whether a timer's function is running. No probe sees it return, so the stack is searched
/// for its call, until that is missing once.
#[inline(never)]
fn is_in_timer(hit: &mut Hit) -> bool {
    if hit.state.timer_returns_to == 0 {
        return false;
    }
    let mut frame = [hit.registers.frame_pointer(), 0];
    for _ in 0..MAX_TIMER_DEPTH {
        let link = frame[0];
        // A read that faults is slow.
        if link == 0 || !kernel::read_user_words(&mut frame, 16, link) {
            break;
        }
        if frame[1] == hit.state.timer_returns_to {
            return true;
        }
    }
    hit.state.timer_returns_to = 0;
    false
}
