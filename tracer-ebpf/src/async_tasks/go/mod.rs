//! Turns the hits of the probes in Go's scheduler into events.
//!
//! `hit` reads the runtime's structures. `parking` adds where a goroutine parks, and `waking` who made
//! it ready. Each site comes before the change that it reports, so no other thread can act on the
//! change first, and events are in order.

mod hit;
mod parking;
mod waking;

use tracer_common::async_tasks::async_event::*;
use tracer_common::async_tasks::{AsyncLayout, park_reason, ready_source};
use tracer_common::goroutines::{AT_CALL, GoLayout, detail, role, status};
use tracer_common::probes::Cookie;

use self::hit::{Hit, field};
use crate::kernel::{self, Registers, Task};
use crate::storage::Thread;

const PREEMPTED: u8 = detail("preempted");
const NO_CALLBACK: u8 = detail("cgo callback (idle)");
const COROUTINE: u8 = detail("coroutine");

#[inline(never)]
pub fn hit(registers: Registers, thread: &Thread, layout: &AsyncLayout, cookie: &Cookie) {
    let Some(state) = kernel::go_thread(Task::current()) else { return super::lose() };
    let hit = &mut Hit { registers, thread, layout: GoLayout::of(layout), state };
    let (g, second) = (registers.go_argument::<0>(), registers.go_argument::<1>());
    let third = registers.go_argument::<2>();
    let is_call = cookie.arguments == AT_CALL;
    let becomes_ready =
        !is_call || (second as u32, third as u32) == (status::WAITING, status::RUNNABLE);
    match cookie.roles {
        role::START => report(hit, g, START, 0),
        role::PARK => parking::park(hit, g),
        role::YIELD => report(hit, g, YIELD, 0),
        role::LOSES_PROCESSOR => report(hit, g, YIELD, const { detail("syscall") }),
        role::SUSPEND => report(hit, g, PARK, PREEMPTED),
        role::EXIT => report(hit, g, EXIT, 0),
        role::SPAWN => waking::wake(hit, if is_call { second } else { g }, role::SPAWN),
        role @ (role::READY | role::INJECT) if becomes_ready => waking::wake(hit, g, role),
        role::SWITCH => switch(hit, g),
        role::BORROW => {
            report(hit, g, READY, NO_CALLBACK);
            report(hit, g, START, 0);
        }
        role::GIVE_BACK => report(hit, g, PARK, NO_CALLBACK),
        role::TIMER if cookie.arguments == 0 => waking::timer_fires(hit, g, second),
        role::TIMER => waking::timer_fires(hit, second, third),
        role::STOP_WORLD => report_world(hit, STOP_WORLD),
        role::START_WORLD => report_world(hit, START_WORLD),
        _ => {}
    }
}

#[inline(never)]
fn report(hit: &mut Hit, g: u64, event: u8, detail: u8) {
    if !hit.begin(g, event) {
        return;
    }
    let is_preempted = event == YIELD && detail == 0 && hit.byte(hit.layout.g_preempt) != 0;
    let draft = &mut hit.state.event;
    draft.detail = if is_preempted { PREEMPTED } else { detail };
    if detail == NO_CALLBACK || detail == COROUTINE {
        draft.reason = park_reason::OTHER;
    }
    if event == READY {
        draft.source = ready_source::CALLER;
    }
    hit.send(0);
}

/// A switch to a coroutine bypasses the scheduler, and all of it follows from this one site.
#[inline(always)]
fn switch(hit: &mut Hit, g: u64) {
    let next = field(field(g, hit.layout.g_coroutine), hit.layout.coroutine_next);
    if next == 0 {
        return super::lose();
    }
    report(hit, next, READY, COROUTINE);
    match field(g, hit.layout.g_coroutine_exits) as u8 {
        0 => report(hit, g, PARK, COROUTINE),
        _ => report(hit, g, EXIT, 0),
    }
    report(hit, next, START, 0);
}

/// Whoever stops the world says why in `m.preemptoff`. The collector leaves that empty as a cycle
/// begins, and writes `gcing` as it ends. No other reason has that length.
#[inline(never)]
fn report_world(hit: &mut Hit, event: u8) {
    let len = field(hit.machine(), hit.layout.m_preempt_off + 8);
    hit.clear(event);
    hit.state.event.reason =
        if len == 0 || len == 5 { park_reason::GC } else { park_reason::OTHER };
    hit.send(0);
}
