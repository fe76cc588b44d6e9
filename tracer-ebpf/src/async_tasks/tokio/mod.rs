//! Follows tokio's tasks: their polls, and who queues them.
//!
//! `header` reads a task, and `cause` finds the primitive or the driver behind a wake. tokio says
//! nothing as a task parks, so a wait's reason comes with its wake. `place` finds where it parks.

mod cause;
mod header;
mod place;

use tracer_common::async_tasks::{
    AsyncEvent, AsyncLayout, async_event, async_runtime, park_reason, ready_source,
};
use tracer_common::probes::Cookie;
use tracer_common::tokio::{ABORT, FIRST_PAGE, PAGE_SHIFT, role};

use self::header::{CANCELLED, COMPLETE, NEW, NOTIFIED, RUNNING};
use crate::kernel::{self, Registers, Task};
use crate::storage::{Thread, TokioThread};

/// No event is sent for this hit.
const NOTHING: u8 = 0;

#[inline(never)]
pub fn hit(registers: Registers, thread: &Thread, layout: &AsyncLayout, cookie: &Cookie) {
    let Some(state) = kernel::tokio_thread(Task::current()) else {
        return super::lose();
    };
    let page = (registers.instruction_pointer() >> PAGE_SHIFT) - u64::from(cookie.arguments);
    (state.bias, state.file) = ((page << PAGE_SHIFT) - layout.0[FIRST_PAGE], cookie.function);
    state.subject.sp = registers.stack_pointer();
    clear(state);
    let event = match cookie.roles {
        role::RETURN => returns(state),
        role::WAKE => wake(state, registers),
        role::CLONE if registers.argument::<0>() == state.polled.header => {
            return place::copy(state);
        }
        role::CLONE => NOTHING,
        role::SPAWN => spawn(state, registers),
        role => change(state, role, registers.argument::<0>(), thread),
    };
    if event != NOTHING {
        send(state, event, thread);
    }
    if event == async_event::PARK && state.has_place != 0 {
        place::send(state, thread);
    }
    if matches!(event, async_event::PARK | async_event::YIELD | async_event::EXIT) && leave(state) {
        send(state, async_event::START, thread);
    }
}

#[inline(always)]
fn clear(state: &mut TokioThread) {
    let event = &mut state.event;
    (event.reason, event.source) = (park_reason::UNKNOWN, ready_source::UNKNOWN);
    (event.detail, event.late) = (0, 0);
}

#[inline(always)]
fn send(state: &mut TokioThread, what: u8, thread: &Thread) {
    let event = &mut state.event;
    (event.event, event.runtime) = (what, async_runtime::TOKIO);
    (event.task, event.entry) = (state.subject.id, state.subject.entry);
    super::send(thread, event);
}

/// Handles a hit that comes just before the task's state changes.
#[inline(always)]
fn change(state: &mut TokioThread, role: u8, header: u64, thread: &Thread) -> u8 {
    let flags = state.identify(header);
    if flags == 0 || (state.has_own_sites != 0) != (role >= role::ENTER) {
        return NOTHING;
    }
    // A task that has been shut down is still taken from its queue.
    let is_idle = flags & (RUNNING | COMPLETE) == 0;
    match role {
        role::START | role::ENTER if is_idle => start(state, thread),
        // A task that was aborted during its poll goes on to drop its future.
        role::PENDING if flags & CANCELLED != 0 => NOTHING,
        role::PENDING if header != state.polled.header => retried(state, flags),
        role::PENDING if flags & NOTIFIED != 0 => async_event::YIELD,
        role::PENDING => async_event::PARK,
        role::FINISHED => async_event::EXIT,
        role::SHUTDOWN if is_idle => async_event::EXIT,
        _ => NOTHING,
    }
}

/// The thread tries again to make its task idle, which a wake has prevented since the last hit.
#[inline(always)]
fn retried(state: &mut TokioThread, flags: u64) -> u8 {
    state.event.late = AsyncEvent::ALL_ALONG;
    let is_woken = state.subject.header == state.left && flags & NOTIFIED != 0;
    if is_woken { async_event::READY } else { NOTHING }
}

/// A task that drives others inside its poll gives them its thread for the time.
#[inline(always)]
fn start(state: &mut TokioThread, thread: &Thread) -> u8 {
    let is_nested = state.subject.sp < state.polled.sp && state.polled.state() & RUNNING != 0;
    state.outer = state.polled;
    (state.polled, state.has_place) = (state.subject, 0);
    if is_nested {
        state.subject = state.outer;
        send(state, async_event::YIELD, thread);
        state.subject = state.polled;
    } else {
        state.outer.header = 0;
    }
    async_event::START
}

/// Notes that the subject has left. Returns whether an outer task goes on, as the new subject.
#[inline(always)]
fn leave(state: &mut TokioThread) -> bool {
    if state.subject.header != state.polled.header {
        return false;
    }
    (state.left, state.has_place) = (state.polled.header, 0);
    (state.polled, state.subject) = (state.outer, state.outer);
    state.outer.header = 0;
    state.polled.header != 0
}

/// By now another thread may have woken the task, or even have begun to poll it.
#[inline(always)]
fn returns(state: &mut TokioThread) -> u8 {
    if state.polled.header == 0 || state.polled.sp != state.subject.sp {
        return NOTHING;
    }
    state.subject = state.polled;
    match state.subject.state() {
        flags if !state.subject.lives(flags) => async_event::EXIT,
        flags if flags & (NOTIFIED | RUNNING) != 0 => async_event::YIELD,
        _ => async_event::PARK,
    }
}

#[inline(always)]
fn wake(state: &mut TokioThread, registers: Registers) -> u8 {
    let flags = state.identify(registers.argument::<0>());
    if flags == 0 {
        return NOTHING;
    }
    if flags & CANCELLED != 0 {
        (state.event.source, state.event.detail) = (ready_source::CALLER, ABORT);
    } else {
        cause::find(registers, state);
    }
    if state.event.late == 0 && state.event.reason == park_reason::UNKNOWN {
        state.event.reason = park_reason::OTHER;
        // The drivers run between polls, so only there can an unknown caller be one of them.
        if state.polled.state() & (RUNNING | COMPLETE) != 0 {
            state.event.source = ready_source::CALLER;
        }
    }
    async_event::READY
}

/// The compiler is free to drop arguments before the task.
#[inline(always)]
fn spawn(state: &mut TokioThread, registers: Registers) -> u8 {
    let is_new = state.identify(registers.argument::<1>()) == NEW
        || state.identify(registers.argument::<0>()) == NEW
        || state.identify(registers.argument::<2>()) == NEW;
    state.event.source = ready_source::CALLER;
    if is_new { async_event::SPAWN } else { NOTHING }
}
