//! Measures how long a quota throttles a runnable thread. Each queue has a clock of its throttled
//! time, so that is the growth of the clock while the thread waits on the queue.

use tracer_common::records::{Status, class, kind};
use tracer_common::throttling::{MAX_DEPTH, ThrottledWait, style};

use super::{clock, throttles};
use crate::kernel::{
    self, Bytes, CfsRq, Iteration, Object, QueueWalk, QueueWalker, SchedEntity, SharedWord, Task,
    at_most, follow, read_opaque, setting,
};
use crate::ring;
use crate::storage::{QuotaWait, Thread};

/// Begins the wait of a thread that leaves its CPU while it is still runnable.
#[inline(always)]
pub fn leaving(task: Task, thread: &Thread, status: Status, ts: u64) {
    if kernel::sees_throttling() && status.state == Status::RUNNABLE {
        begin(task, &thread.quota_wait, QuotaWait::PREEMPTED, ts, QueueWalker::Scheduler);
    }
}

/// Begins the wait of a thread that is woken or newly created. Where the kernel throttles tasks and
/// not queues, a woken thread is always scheduled, so there is nothing to measure.
#[inline(always)]
pub fn woken(task: Task, thread: &Thread, ts: u64) {
    // A thread that was preempted on its way to sleep is woken too.
    if kernel::sees_throttling()
        && !parks_tasks()
        && thread.quota_wait.state.get() != QuotaWait::PREEMPTED
    {
        begin(task, &thread.quota_wait, QuotaWait::WOKEN, ts, QueueWalker::Scheduler);
    }
}

/// Sends a [`ThrottledWait`], if one is needed, ahead of the switch that ends the wait. Returns
/// false if it did not fit.
#[inline(always)]
pub fn arriving(task: Task, thread: &Thread, ts: u64) -> bool {
    if !kernel::sees_throttling() {
        return true;
    }
    let sent = !may_be_throttled(task, &thread.quota_wait) || send(task, thread, ts);
    thread.quota_wait.state.set(QuotaWait::FREE);
    thread.quota_wait.lost.set(0);
    sent
}

/// Ends the part of the wait on the task's old queue, where the task still is, and begins the part
/// on `cpu`.
#[inline(always)]
pub fn migrating(task: Task, thread: &Thread, cpu: u32) {
    let quota_wait = &thread.quota_wait;
    if !kernel::sees_throttling() || quota_wait.state.get() < QuotaWait::WOKEN {
        return;
    }
    let ts = kernel::now();
    // If the task is not queued, a wakeup is choosing its first queue.
    let queued = quota_wait.state.get() == QuotaWait::PREEMPTED || task.state() == 0;
    if queued && may_be_throttled(task, quota_wait) && !send(task, thread, ts) {
        quota_wait.lost.set(1);
    }
    if parks_tasks() {
        // A task that is moved while parked may stay parked, and no clock measures that time.
        if task.0.get::<u8>(setting!(throttling.task_parked)) == 0 {
            quota_wait.state.set(QuotaWait::FREE);
        } else {
            quota_wait.lost.set(1);
        }
    } else {
        let queue = SchedEntity::of(task).queue().group().queue(cpu);
        quota_wait.queue.set(queue.0);
        quota_wait.clock.set(clock_of(queue, ts));
        quota_wait.since.set(ts);
    }
}

/// Begins to track a thread that a task scan has found, and that may be waiting already.
#[inline(always)]
pub fn found(task: Task, thread: &Thread) {
    if kernel::sees_throttling()
        && thread.in_scope.get()
        && thread.quota_wait.state.get() == QuotaWait::NEVER_SEEN
    {
        let waits = task.state() == 0 && !task.is_on_cpu();
        let state = if waits { QuotaWait::PREEMPTED } else { QuotaWait::FREE };
        begin(task, &thread.quota_wait, state, kernel::now(), QueueWalker::TaskScan);
    }
}

/// Reports the wait that a thread is still in when recording has stopped.
#[inline(always)]
pub fn still_waiting(step: Iteration, thread: &Thread) {
    if kernel::sees_throttling()
        && thread.in_scope.get()
        && may_be_throttled(step.task, &thread.quota_wait)
        && let Some(walk) = kernel::queue_walk(QueueWalker::TaskScan)
    {
        fill(step.task, thread, kernel::now(), walk);
        step.write(bytes(walk));
    }
}

/// Notes the thread's queue and the value of its clock. The slow walk is only needed if the queue
/// is throttled now, or if the thread's task group may not be watched yet.
#[inline(always)]
fn begin(task: Task, quota_wait: &QuotaWait, state: u32, ts: u64, walker: QueueWalker) {
    let queue = follow!(task.0, task_cfs_rq);
    let group: u64 = queue.get(setting!(throttling.queue_group));
    quota_wait.state.set(if is_fair(task) { state } else { QuotaWait::FREE });
    quota_wait.queue.set(queue.address());
    quota_wait.clock.set(queue.get(setting!(throttling.queue_throttled_total)));
    quota_wait.since.set(ts);
    if is_in_throttled_hierarchy(queue) || quota_wait.group.get() != group {
        quota_wait.group.set(group);
        observe_at_begin(task, quota_wait, walker);
    }
}

#[inline(never)]
fn observe_at_begin(task: Task, quota_wait: &QuotaWait, walker: QueueWalker) {
    let Some(walk) = kernel::queue_walk(walker) else { return };
    let ts = quota_wait.since.get();
    quota_wait.clock.set(clock_of(CfsRq(quota_wait.queue.get()), ts));
    (walk.wait.ts, walk.wait.since) = (ts, ts);
    walk_ancestors(task, walk);
}

/// Returns whether a quota may have throttled the wait. For a thread without a quota, this test is
/// the whole cost at the end of a wait.
#[inline(always)]
fn may_be_throttled(task: Task, quota_wait: &QuotaWait) -> bool {
    let queue = follow!(task.0, task_cfs_rq);
    let total: u64 = queue.get(setting!(throttling.queue_throttled_total));
    quota_wait.state.get() >= QuotaWait::WOKEN
        && (total != quota_wait.clock.get()
            || is_in_throttled_hierarchy(queue)
            || quota_wait.lost.get() != 0
            || (quota_wait.queue.get() != queue.address() && old_queue_was_throttled(quota_wait)))
}

/// Returns whether the thread's earlier queue was throttled, after a move to another cgroup took
/// the thread from it.
#[inline(always)]
fn old_queue_was_throttled(quota_wait: &QuotaWait) -> bool {
    let queue = CfsRq(quota_wait.queue.get());
    queue.is_in_throttled_hierarchy() || queue.throttled_total() != quota_wait.clock.get()
}

#[inline(always)]
fn send(task: Task, thread: &Thread, ts: u64) -> bool {
    let Some(walk) = kernel::queue_walk(QueueWalker::Scheduler) else { return false };
    fill(task, thread, ts, walk);
    ring::send(class::SCHED, ts, bytes(walk))
}

/// Builds the [`ThrottledWait`] record for the thread's wait up to `ts`.
#[inline(never)]
fn fill(task: Task, thread: &Thread, ts: u64, walk: &mut QueueWalk) {
    let (quota_wait, queue) = (&thread.quota_wait, CfsRq(thread.quota_wait.queue.get()));
    let record = &mut walk.wait;
    (record.ts, record.kind, record.key) = (ts, kind::THROTTLED_WAIT, thread.key);
    // If the thread is running, the switch to it was missed. An ongoing throttle is then the one
    // that ends its run, and is no part of the wait.
    let ran = task.global_tid() == Task::current().global_tid();
    let clock = if ran { queue.throttled_total() } else { clock_of(queue, ts) };
    (record.since, record.dur) =
        (quota_wait.since.get(), clock.saturating_sub(quota_wait.clock.get()));
    walk_ancestors(task, walk);
    walk.wait.flags = 0;
    if quota_wait.lost.get() == 0 && is_fair(task) && SchedEntity::of(task).queue().0 == queue.0 {
        if kernel::is_timed() {
            walk.wait.flags |= ThrottledWait::TIMED;
        }
        if kernel::quota_shared()
            .is_some_and(|shared| shared.lost_at.read() < quota_wait.since.get())
        {
            walk.wait.flags |= ThrottledWait::ALL_REPORTED;
        }
    }
}

#[inline(always)]
fn bytes(walk: &QueueWalk) -> Bytes {
    Bytes::prefix(&walk.wait, size_of::<ThrottledWait>() + 8 * at_most::<MAX_DEPTH>(walk.depth))
}

/// Visits the task's queue and each of its ancestors. It watches their task groups, reports their
/// throttles, and lists them in the walk.
#[inline(always)]
fn walk_ancestors(task: Task, walk: &mut QueueWalk) {
    (walk.cursor, walk.depth) = (SchedEntity::of(task).0, 0);
    kernel::repeat(MAX_DEPTH, || {
        let entity = SchedEntity(read_opaque(&walk.cursor));
        let Some(parent) = entity.parent() else { return false };
        let (queue, depth) =
            (entity.queue(), at_most::<{ MAX_DEPTH - 1 }>(read_opaque(&walk.depth)));
        (walk.queues[depth], walk.depth, walk.cursor) = (queue.0, depth + 1, parent.0);
        queue.group().watch();
        throttles::observe(queue, walk);
        true
    });
}

/// Returns the queue's total throttled time up to `ts`.
#[inline(always)]
fn clock_of(queue: CfsRq, ts: u64) -> u64 {
    let total = queue.throttled_total();
    match queue.clock_running_since() {
        0 => total,
        since => total + ts.saturating_sub(since.wrapping_add(clock::offset(ts))),
    }
}

#[inline(always)]
fn is_in_throttled_hierarchy(queue: Object) -> bool {
    queue.get::<u32>(setting!(throttling.queue_throttle_count)) != 0
}

/// Returns whether the task is in the fair class. A CFS quota never throttles a real-time or
/// deadline task.
#[inline(always)]
fn is_fair(task: Task) -> bool {
    task.priority() >= kernel::FIRST_FAIR_PRIORITY
}

#[inline(always)]
fn parks_tasks() -> bool {
    setting!(throttling.style) == style::TASKS
}
