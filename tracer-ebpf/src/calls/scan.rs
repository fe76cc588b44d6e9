//! A walk over the threads that have been in a probed call for long. No probe fires in a call that
//! hangs, nor in one that an exception has left, and only the thread's stack tells them apart.

use tracer_common::probes::pairing;
use tracer_common::records::{Call, class, kind};

use super::frames::Frames;
use crate::kernel::{self, Iteration, SharedWord, StackBuffer, opaque, setting};
use crate::thread::Thread;

/// Younger calls are left alone, since nearly all of them are about to return.
const MIN_AGE: u64 = 50_000_000;

#[repr(C)]
pub struct Progress {
    /// Since when the thread has had a call or a span open, or 0.
    busy_since: u64,
    spans: u64,
    /// The kernel's count of its switches when its stack was last taken.
    scanned_at: u64,
}

impl Progress {
    #[inline(always)]
    pub fn note(&mut self, call: &Call, frames: &Frames) {
        if call.pairing == pairing::THREAD {
            let begins = call.role == Call::ENTRY;
            self.spans = if begins { self.spans + 1 } else { self.spans.saturating_sub(1) };
        }
        if self.spans == 0 && frames.is_empty() {
            self.busy_since = 0;
        } else if self.busy_since == 0 {
            self.busy_since = call.ts;
        }
    }

    #[inline(always)]
    pub fn forget(&mut self) {
        (self.busy_since, self.spans) = (0, 0);
    }
}

/// False if the step must be repeated.
#[inline(always)]
pub fn visit(step: Iteration) -> bool {
    let task = step.task;
    let Some(thread) = Thread::of(task).filter(|it| it.in_scope.get()) else { return true };
    let (Some(caller), Some(control)) = (kernel::caller(task, false), kernel::control()) else {
        return true;
    };
    let (since, until) = (opaque(&caller.progress.busy_since), kernel::now() - MIN_AGE);
    if since == 0 || since > until || task.is_zombie() {
        return true;
    }
    let min_duration = setting!(probes.min_duration);
    if min_duration != 0
        && !caller.outbox.copy_held(step, thread, until.saturating_sub(min_duration))
    {
        return false;
    }

    // With the switches, the recorder knows by itself that a thread has not moved.
    let switches = task.switches();
    let has_switches = control.off.read() & 1 << class::SCHED == 0;
    let unmoved = || !task.is_on_cpu() && task.switches() == switches;
    if (has_switches && switches == caller.progress.scanned_at) || !unmoved() {
        return true;
    }
    let Some(buffer) = StackBuffer::of_caller(task) else { return true };
    (buffer.head.ts, buffer.head.kind, buffer.head.key) =
        (kernel::now(), kind::CALL_STACK, thread.key);
    if unmoved() && step.write(buffer.record()) {
        caller.progress.scanned_at = switches;
    }
    true
}
