//! Reports threads that the cgroup v1 freezer has frozen or thawed. From Linux 6.1 on it freezes
//! many sleeping threads without waking them, and from 6.7 on it also thaws them that way. Neither
//! causes a context switch, so the recorder runs a task scan to find them.

use tracer_common::records::{Frozen, Status, class, kind};

use crate::kernel::{self, Bytes, Iteration, Task, state};
use crate::ring;
use crate::storage::Thread;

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

/// Notes that a description has shown the thread as frozen, so that its thaw is reported too.
#[inline(always)]
pub fn described(task: Task, thread: &Thread) {
    if task.state() & state::FROZEN != 0 {
        thread.frozen.set(true);
    }
}

/// Reports the freeze of a thread that is being woken. If no task scan saw the freeze, the thaw
/// would otherwise look like the end of an ordinary wait.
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
