//! In which CPU's queue a runnable thread waits. Most stay in one, and pay a comparison at the switch.

use core::cell::Cell;

use tracer_common::records::{Queued, Wake, class, kind};
use tracer_common::settings::ABSENT;
use tracer_common::throttling::MAX_DEPTH;

use crate::kernel::{
    self, Bytes, FIRST_FAIR_PRIORITY, Iteration, Task, field, follow, setting, state,
};
use crate::thread::Thread;
use crate::throttling::{self, holds};
use crate::{out_of_scope, ring};

/// `SCX_TASK_QUEUED`, which stays set while the task runs.
const ON_EXT_QUEUE: u32 = 1;
/// `RUNTIME_INF`.
const NO_QUOTA: u64 = u64::MAX;

/// A thread's moves since it last got a CPU or was given one by a wakeup.
#[repr(C)]
pub struct Migrations {
    /// The kernel's count at that time, which shows any move that a program missed.
    before: Cell<u32>,
    seen: Cell<u32>,
    first_cpu: Cell<u32>,
    last_at: Cell<u64>,
}

impl Migrations {
    #[inline(always)]
    pub fn new(task: Task) -> Self {
        Self {
            before: Cell::new(count(task)),
            seen: Cell::new(0),
            first_cpu: Cell::new(0),
            last_at: Cell::new(0),
        }
    }

    #[inline(always)]
    pub fn forget(&self, task: Task) {
        self.before.set(count(task));
        self.seen.set(0);
    }
}

#[inline(always)]
fn count(task: Task) -> u32 {
    let all: u64 = field!(task.0, task_migrations);
    all as u32
}

/// `set_task_cpu` has yet to count the move, and to make it.
#[inline(always)]
pub fn migrating(task: Task, cpu: u32) {
    if out_of_scope::is_known(task) || !ring::wants(class::SCHED) {
        return;
    }
    let Some(thread) = Thread::of(task).filter(|thread| thread.in_scope.get()) else { return };
    let (moves, from): (_, u32) = (&thread.migrations, field!(task.0, task_cpu));
    if from != cpu && task.state() == state::WAKING {
        // A wakeup is choosing its first queue.
        moves.before.set(count(task).wrapping_add(1));
        moves.seen.set(0);
    } else if from != cpu {
        if moves.seen.replace(moves.seen.get() + 1) == 0 {
            moves.first_cpu.set(from);
        }
        moves.last_at.set(kernel::now());
    }
    holds::migrating(task, thread, cpu);
}

/// Precedes the record of the switch. Says whether the recorder knows all that there is to know.
#[inline(always)]
pub fn arriving(task: Task, thread: &Thread, prev: Task, ts: u64) -> bool {
    let is_plain = count(task) == thread.migrations.before.get()
        && task.priority() >= FIRST_FAIR_PRIORITY
        && !hides_quotas(task);
    is_plain || send(task, thread, prev, ts)
}

#[inline(never)]
fn send(task: Task, thread: &Thread, prev: Task, ts: u64) -> bool {
    let mut queued = report(task, thread, ts);
    thread.migrations.forget(task);
    // Only its own limit lets a lesser task have the CPU on which a real-time one was preempted.
    let was_passed_over = task.priority() < FIRST_FAIR_PRIORITY.min(prev.priority())
        && queued.migrations == 0
        && thread.wake_source.get() == Wake::NONE
        && thread.switches.get() != 0;
    queued.maybe_throttled |= u8::from(was_passed_over);
    !is_news(&queued) || ring::send(class::SCHED, ts, Bytes::of(&queued))
}

/// For a wait that a census finds open.
#[inline(never)]
pub fn still_waiting(step: Iteration, thread: &Thread, ts: u64) {
    let queued = report(step.task, thread, ts);
    if thread.in_scope.get() && is_news(&queued) {
        step.write(Bytes::of(&queued));
    }
}

#[inline(always)]
fn is_news(queued: &Queued) -> bool {
    queued.migrations != 0 || queued.maybe_throttled != 0
}

#[inline(always)]
fn report(task: Task, thread: &Thread, ts: u64) -> Queued {
    let moves = &thread.migrations;
    let migrations = count(task).wrapping_sub(moves.before.get());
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

/// A `sched_ext` scheduler enforces quotas in its own way, if at all.
#[inline(always)]
fn hides_quotas(task: Task) -> bool {
    let ext_flags = setting!(layout.task_ext_flags);
    setting!(layout.group_quota) != ABSENT
        && (!throttling::is_seen()
            || ext_flags != ABSENT && task.0.get::<u32>(ext_flags) & ON_EXT_QUEUE != 0)
}

/// Its group's or an ancestor's. It takes only direct loads, which lockdown allows.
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
