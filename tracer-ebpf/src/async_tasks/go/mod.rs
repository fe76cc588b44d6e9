//! Turns the hits of the probes in Go's scheduler into events.
//!
//! `parking` adds where a goroutine parks, and `waking` who made it ready. Each site comes before the
//! change that it reports, so no other thread can act on the change first, and events are in order.

mod parking;
mod waking;

use tracer_common::async_tasks::async_event::*;
use tracer_common::async_tasks::{
    AsyncEvent, AsyncLayout, async_runtime, park_reason, ready_source,
};
use tracer_common::goroutines::{GoLayout, MAX_WAIT_REASONS, Zeroable, detail, role, status};
use tracer_common::probes::Cookie;

use super::send;
use crate::kernel::{Registers, read_user_word};
use crate::storage::Thread;

/// What every step of one hit needs.
#[derive(Clone, Copy)]
struct Hit<'a> {
    registers: Registers,
    thread: &'a Thread,
    layout: &'a GoLayout,
}

#[inline(never)]
pub fn hit(registers: Registers, thread: &Thread, layout: &AsyncLayout, cookie: &Cookie) {
    let role = cookie.roles;
    let hit = &Hit { registers, thread, layout: GoLayout::of(layout) };
    let g = registers.go_argument::<0>();
    match role {
        role::START => hit.report(g, START, 0),
        role::PARK => parking::park(hit, g),
        role::YIELD => {
            let is_preempted = field(g, hit.layout.g_preempt) as u8 != 0;
            hit.report(g, YIELD, if is_preempted { PREEMPTED } else { 0 });
        }
        role::LOSES_PROCESSOR => hit.report(g, YIELD, const { detail("syscall") }),
        role::SUSPEND => hit.report(g, PARK, PREEMPTED),
        role::EXIT => hit.report(g, EXIT, 0),
        role::SPAWN => waking::wake(hit, registers.go_argument::<1>(), role),
        role::READY | role::INJECT if registers.go_argument::<1>() as u32 == status::WAITING => {
            if registers.go_argument::<2>() as u32 == status::RUNNABLE {
                waking::wake(hit, g, role);
            }
        }
        role::SWITCH => hit.switch(g),
        role::BORROW => {
            hit.report(g, READY, NO_CALLBACK);
            hit.report(g, START, 0);
        }
        role::GIVE_BACK => hit.report(g, PARK, NO_CALLBACK),
        role::TIMER => waking::timer_fires(hit, cookie.arguments),
        role::STOP_WORLD => hit.report_world(STOP_WORLD),
        role::START_WORLD => hit.report_world(START_WORLD),
        _ => {}
    }
}

const PREEMPTED: u8 = detail("preempted");
const NO_CALLBACK: u8 = detail("cgo callback (idle)");
const COROUTINE: u8 = detail("coroutine");

/// Returns the word at this offset of a structure, or 0.
#[inline(always)]
fn field(structure: u64, offset: u16) -> u64 {
    read_user_word(structure.wrapping_add(offset.into())).unwrap_or(0)
}

#[inline(always)]
fn blank(event: u8) -> AsyncEvent {
    AsyncEvent { event, runtime: async_runtime::GO, ..Zeroable::zeroed() }
}

impl Hit<'_> {
    #[inline(always)]
    fn event(&self, g: u64, event: u8) -> AsyncEvent {
        let (task, entry) = (field(g, self.layout.g_id), field(g, self.layout.g_entry));
        AsyncEvent { task, entry, ..blank(event) }
    }

    /// Returns the reason and the detail for which the goroutine waits, or last waited.
    #[inline(always)]
    fn wait_reason(&self, g: u64) -> (u8, u8) {
        let number = field(g, self.layout.g_wait_reason) as usize % MAX_WAIT_REASONS;
        (self.layout.reasons[number], self.layout.details[number])
    }

    /// Returns the thread's `runtime.m`.
    #[inline(always)]
    fn machine(&self) -> u64 {
        field(self.registers.goroutine(), self.layout.g_thread)
    }

    #[inline(never)]
    fn report(&self, g: u64, event: u8, detail: u8) {
        let mut event = AsyncEvent { detail, ..self.event(g, event) };
        if detail == NO_CALLBACK || detail == COROUTINE {
            event.reason = park_reason::OTHER;
        }
        if event.event == READY {
            event.source = ready_source::CALLER;
        }
        send(self.thread, &mut event);
    }

    /// A switch to a coroutine bypasses the scheduler, and all of it follows from this one site.
    #[inline(always)]
    fn switch(&self, g: u64) {
        let next = field(field(g, self.layout.g_coroutine), self.layout.coroutine_next);
        if next == 0 {
            return;
        }
        self.report(next, READY, COROUTINE);
        match field(g, self.layout.g_coroutine_exits) as u8 {
            0 => self.report(g, PARK, COROUTINE),
            _ => self.report(g, EXIT, 0),
        }
        self.report(next, START, 0);
    }

    /// Whoever stops the world says why in `m.preemptoff`. The collector leaves that empty as a cycle
    /// begins, and writes `gcing` as it ends. No other reason has that length.
    #[inline(never)]
    fn report_world(&self, event: u8) {
        let len = field(self.machine(), self.layout.m_preempt_off + 8);
        let reason = if len == 0 || len == 5 { park_reason::GC } else { park_reason::OTHER };
        send(self.thread, &mut AsyncEvent { reason, ..blank(event) });
    }
}
