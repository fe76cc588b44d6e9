//! Tracks in which CPU's run queue a runnable thread waits. Most threads stay in one run queue, and
//! cost only a comparison at the switch.

use tracer_common::records::{Queued, Wake, class, kind};
use tracer_common::settings::ABSENT;
use tracer_common::throttling::MAX_DEPTH;

use crate::kernel::{
    self, Bytes, FIRST_FAIR_PRIORITY, Iteration, Task, field, follow, setting, state,
};
use crate::storage::Thread;
use crate::throttling::quota_waits;
use crate::{out_of_scope, ring};

/// `SCX_TASK_QUEUED`, which stays set while the task runs.
const ON_EXT_QUEUE: u32 = 1;
/// `RUNTIME_INF`.
const NO_QUOTA: u64 = u64::MAX;

/// Notes a migration to `cpu`. The tracepoint fires before `set_task_cpu` counts the migration and
/// carries it out.
#[inline(always)]
pub fn migrating(task: Task, cpu: u32) {
    if out_of_scope::is_known(task) || !ring::wants(class::SCHED) {
        return;
    }
    let Some(thread) = Thread::of(task).filter(|thread| thread.in_scope.get()) else { return };
    let (moves, from): (_, u32) = (&thread.migrations, field!(task.0, task_cpu));
    if from != cpu && task.state() == state::WAKING {
        // A wakeup is choosing the thread's first run queue, which does not count as a migration.
        moves.before.set(task.migrations().wrapping_add(1));
        moves.seen.set(0);
    } else if from != cpu {
        if moves.seen.replace(moves.seen.get() + 1) == 0 {
            moves.first_cpu.set(from);
        }
        moves.last_at.set(kernel::now());
    }
    quota_waits::migrating(task, thread, cpu);
}

/// Sends a [`Queued`] record, if one is needed, ahead of the switch that ends the wait. Returns
/// false if it did not fit.
#[inline(always)]
pub fn arriving(task: Task, thread: &Thread, prev: Task, ts: u64) -> bool {
    let is_plain = task.migrations() == thread.migrations.before.get()
        && task.priority() >= FIRST_FAIR_PRIORITY
        && !hides_quotas(task);
    is_plain || send(task, thread, prev, ts)
}

#[inline(never)]
fn send(task: Task, thread: &Thread, prev: Task, ts: u64) -> bool {
    let mut queued = report(task, thread, ts);
    thread.migrations.forget(task);
    // A preempted real-time task waits behind a task of lower priority on the same CPU only if it
    // has been throttled.
    let was_passed_over = task.priority() < FIRST_FAIR_PRIORITY.min(prev.priority())
        && queued.migrations == 0
        && thread.wake_source.get() == Wake::NONE
        && thread.switches.get() != 0;
    queued.maybe_throttled |= u8::from(was_passed_over);
    !is_worth_sending(&queued) || ring::send(class::SCHED, ts, Bytes::of(&queued))
}

/// Writes a [`Queued`] record, if one is needed, for a wait that a task scan finds open.
#[inline(never)]
pub fn still_waiting(step: Iteration, thread: &Thread, ts: u64) {
    let queued = report(step.task, thread, ts);
    if thread.in_scope.get() && is_worth_sending(&queued) {
        step.write(Bytes::of(&queued));
    }
}

#[inline(always)]
fn is_worth_sending(queued: &Queued) -> bool {
    queued.migrations != 0 || queued.maybe_throttled != 0
}

#[inline(always)]
fn report(task: Task, thread: &Thread, ts: u64) -> Queued {
    let moves = &thread.migrations;
    let migrations = task.migrations().wrapping_sub(moves.before.get());
    // A deadline task always has a budget.
    let maybe_throttled = task.priority() < 0 || hides_quotas(task) && has_quota(task);
    Queued {
        ts,
        kind: kind::QUEUED,
        maybe_throttled: maybe_throttled.into(),
        _pad: [0; 2],
        key: thread.key,
        migrations,
        first_cpu: moves.first_cpu.get(),
        migrated_at: if migrations == moves.seen.get() { moves.last_at.get() } else { 0 },
    }
}

/// Returns whether a quota could throttle the task without that being observed. A `sched_ext`
/// scheduler enforces quotas in its own way, if at all.
#[inline(always)]
fn hides_quotas(task: Task) -> bool {
    let ext_flags = setting!(layout.task_ext_flags);
    setting!(layout.group_quota) != ABSENT
        && (!kernel::sees_throttling()
            || ext_flags != ABSENT && task.0.get::<u32>(ext_flags) & ON_EXT_QUEUE != 0)
}

/// Returns whether the task's group or any ancestor has a quota. It uses only direct loads, which
/// lockdown allows.
#[inline(always)]
fn has_quota(task: Task) -> bool {
    let mut group = follow!(task.0, task_group);
    for _ in 0..MAX_DEPTH {
        let (quota, parent): (u64, _) = (field!(group, group_quota), follow!(group, group_parent));
        if parent.is_null() {
            return false;
        }
        if quota != NO_QUOTA {
            break;
        }
        group = parent;
    }
    true
}
