//! A task iterator that copies the stacks of threads that have been in a probed call for a long
//! time. No probe fires in a call that hangs, nor in one that an exception has ended, so only the
//! thread's stack can distinguish the two.

use tracer_common::probes::pairing;
use tracer_common::records::{Call, class, kind};
use tracer_common::stacks::{MAX_WAIT_BYTES, MAX_WAIT_STACK};

use crate::kernel::{
    self, Iteration, SharedWord, StackBuffer, StackUse, UserMemory, read_opaque, setting,
};
use crate::stacks;
use crate::storage::{Frames, Progress, Thread};

/// Calls younger than this many nanoseconds are skipped, since nearly all of them are about to
/// return.
const MIN_AGE: u64 = 50_000_000;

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

/// Scans one task. Returns false if the iterator must repeat this step.
#[inline(always)]
pub fn visit(step: Iteration) -> bool {
    let task = step.task;
    let Some(thread) = Thread::of(task).filter(|it| it.in_scope.get()) else { return true };
    let (Some(caller), Some(control)) = (kernel::caller(task, false), kernel::control()) else {
        return true;
    };
    let (since, until) = (read_opaque(&caller.progress.busy_since), kernel::now() - MIN_AGE);
    if since == 0 || since > until || task.is_zombie() {
        return true;
    }
    let min_duration = setting!(probes.min_duration);
    if min_duration != 0
        && !caller.sender.copy_held(step, thread, until.saturating_sub(min_duration))
    {
        return false;
    }

    // If switches are recorded, the recorder already knows that a thread has not run since its last
    // scan.
    let switches = task.switches();
    let has_switches = control.off.read() & 1 << class::SCHED == 0;
    let has_not_run = || !task.is_on_cpu() && task.switches() == switches;
    if (has_switches && switches == caller.progress.scanned_at) || !has_not_run() {
        return true;
    }
    let Some(buffer) = StackBuffer::of(StackUse::LongCall, MAX_WAIT_BYTES) else { return true };
    let memory = UserMemory::<true>(task);
    stacks::plan(buffer, memory, MAX_WAIT_STACK as u64);
    stacks::copy(buffer, memory);
    (buffer.head.ts, buffer.head.kind, buffer.head.key) =
        (kernel::now(), kind::CALL_STACK, thread.key);
    if has_not_run() && step.write(buffer.record()) {
        caller.progress.scanned_at = switches;
    }
    true
}
