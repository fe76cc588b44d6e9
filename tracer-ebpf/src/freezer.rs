//! The cgroup v1 freezer. From Linux 6.1 on it freezes many a sleeping thread where it lies, and from
//! 6.7 on it thaws it there too. Neither takes a switch, so the recorder asks for a census.

use tracer_common::records::{Frozen, Status, class, kind};

use crate::kernel::{self, Bytes, Iteration, Task, state};
use crate::ring;
use crate::thread::Thread;

#[inline(always)]
fn record(thread: &Thread, status: Status) -> Frozen {
    Frozen { ts: kernel::now(), kind: kind::FROZEN, _pad: [0; 7], key: thread.key, status }
}

#[inline(never)]
pub fn visit(step: Iteration, thread: &Thread) {
    let state = step.task.state();
    let frozen = state & state::FROZEN != 0;
    if (frozen || thread.frozen.get())
        && thread.in_scope.get()
        && step.write(Bytes::of(&record(thread, step.task.status(state))))
    {
        thread.frozen.set(frozen);
    }
}

/// The recorder takes the thread for frozen, and must hear of its thaw.
#[inline(always)]
pub fn described(task: Task, thread: &Thread) {
    if task.state() & state::FROZEN != 0 {
        thread.frozen.set(true);
    }
}

/// If no census saw the freeze, the thaw must not pass for the end of an ordinary wait.
#[inline(always)]
pub fn waking(task: Task, thread: &Thread) {
    if task.state() & state::FROZEN != 0 {
        send(thread);
    }
}

#[inline(never)]
fn send(thread: &Thread) {
    let frozen = record(thread, Status::frozen());
    ring::send(class::SCHED, frozen.ts, Bytes::of(&frozen));
}
