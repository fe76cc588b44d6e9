//! The eBPF program for the probes in async runtimes, of the class `async`.
//!
//! [`hit`] decides whether a hit counts, and passes it to the module of its runtime. That describes
//! what the scheduler did as [`AsyncEvent`]s.

mod go;
pub mod network;
mod tokio;

use tracer_common::async_tasks::{AsyncEvent, STEPPED_SITE, async_event, async_runtime};
use tracer_common::probes::Cookie;
use tracer_common::records::{class, kind};

use crate::kernel::{self, Bytes, Registers, Task, at_most};
use crate::ring;
use crate::storage::Thread;

#[inline(always)]
pub fn hit(registers: Registers, cookie: &Cookie) {
    let Some(hits) = kernel::hits(cookie.function) else { return };
    // The recorder prices a hit as an entry if the kernel emulates its instruction.
    if cookie.condition & STEPPED_SITE == 0 {
        kernel::increment(&hits.entries);
    }
    let Some(thread) = Thread::of(Task::current()) else {
        return kernel::increment(&hits.outside);
    };
    kernel::increment(if thread.in_scope.get() { &hits.inside } else { &hits.outside });
    // Breakpoints are placed one by one, and the events of only some would tell a false story.
    if !ring::wants(class::ASYNC) || !kernel::is_followed(thread.ids.get().pid, cookie.function) {
        return;
    }
    // A threaded cgroup can hold only some of a process's threads, and any of them may run any task.
    if !thread.in_scope.get() {
        return lose();
    }
    let Some(layout) = kernel::async_layout(cookie.function) else { return };
    match cookie.condition & !STEPPED_SITE {
        async_runtime::GO => go::hit(registers, thread, layout, cookie),
        async_runtime::TOKIO => tokio::hit(registers, thread, layout, cookie),
        _ => {}
    }
}

/// Sends an event of the current thread, as of now, or counts it as lost.
#[inline(always)]
pub fn send(thread: &Thread, event: &mut AsyncEvent) {
    send_with::<0>(thread, event, 0);
}

/// Works like [`send`], for an event that is followed by `len` bytes of at most `LIMIT`.
#[inline(never)]
fn send_with<const LIMIT: usize>(thread: &Thread, event: &mut AsyncEvent, len: usize) {
    (event.ts, event.kind, event.key) = (kernel::now(), kind::ASYNC, thread.key);
    if event.event == async_event::START {
        thread.resumed_in.set(event.runtime);
    }
    let record = Bytes::prefix(event, size_of::<AsyncEvent>() + at_most::<LIMIT>(len));
    ring::send_or_lose(class::ASYNC, event.ts, record);
}

/// Counts an event that could not be made.
#[inline(always)]
fn lose() {
    ring::lose(class::ASYNC, kernel::now(), true);
}
