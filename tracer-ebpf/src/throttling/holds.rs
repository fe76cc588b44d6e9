//! How long a runnable thread is held back: the growth of its queue's clock while it is on that queue.

use core::cell::Cell;

use tracer_common::records::{Status, class, kind};
use tracer_common::throttling::{MAX_DEPTH, ThrottledWait, style};

use super::{clock, is_seen, throttles};
use crate::kernel::{
    self, Bytes, Entity, Iteration, Object, Queue, SharedWord, Survey, Surveyor, Task, at_most,
    follow, opaque, setting,
};
use crate::ring;
use crate::thread::Thread;

/// Where a thread is runnable, and since when.
#[repr(C)]
pub struct Hold {
    /// One of the constants below.
    state: Cell<u32>,
    /// A record about this wait was dropped.
    lost: Cell<u32>,
    queue: Cell<u64>,
    /// The queue's clock at `since`.
    clock: Cell<u64>,
    since: Cell<u64>,
    /// The latest group that was watched for it.
    group: Cell<u64>,
}

impl Hold {
    const NEVER_SEEN: u32 = 0;
    /// It runs, sleeps, or is sure to get to run.
    const FREE: u32 = 1;
    /// Perhaps from a sleep that never began.
    const WOKEN: u32 = 2;
    const PREEMPTED: u32 = 3;

    pub const fn new() -> Self {
        Self {
            state: Cell::new(Self::NEVER_SEEN),
            lost: Cell::new(0),
            queue: Cell::new(0),
            clock: Cell::new(0),
            since: Cell::new(0),
            group: Cell::new(0),
        }
    }

    #[inline(always)]
    pub fn forget(&self) {
        self.state.set(Self::NEVER_SEEN);
    }
}

#[inline(always)]
pub fn leaving(task: Task, thread: &Thread, status: Status, ts: u64) {
    if is_seen() && status.state == Status::RUNNABLE {
        begin(task, &thread.hold, Hold::PREEMPTED, ts, Surveyor::Scheduler);
    }
}

/// Also for a new thread. Where the kernel throttles tasks, one that is woken always gets to run.
#[inline(always)]
pub fn woken(task: Task, thread: &Thread, ts: u64) {
    // A thread that was preempted on its way to sleep is woken too.
    if is_seen() && !parks_tasks() && thread.hold.state.get() != Hold::PREEMPTED {
        begin(task, &thread.hold, Hold::WOKEN, ts, Surveyor::Scheduler);
    }
}

/// Precedes the record of the switch. Says whether the recorder knows all that there is to know.
#[inline(always)]
pub fn arriving(task: Task, thread: &Thread, ts: u64) -> bool {
    if !is_seen() {
        return true;
    }
    let told = !is_touched(task, &thread.hold) || send(task, thread, ts);
    thread.hold.state.set(Hold::FREE);
    thread.hold.lost.set(0);
    told
}

/// The task is still on its old queue.
#[inline(always)]
pub fn migrating(task: Task, thread: &Thread, cpu: u32) {
    let hold = &thread.hold;
    if !is_seen() || hold.state.get() < Hold::WOKEN {
        return;
    }
    let ts = kernel::now();
    // Otherwise a wakeup is choosing its first queue.
    let queued = hold.state.get() == Hold::PREEMPTED || task.state() == 0;
    if queued && is_touched(task, hold) && !send(task, thread, ts) {
        hold.lost.set(1);
    }
    if parks_tasks() {
        // One that is moved while parked may stay so, and no clock runs for that.
        if task.0.get::<u8>(setting!(throttling.task_parked)) == 0 {
            hold.state.set(Hold::FREE);
        } else {
            hold.lost.set(1);
        }
    } else {
        let queue = Entity::of(task).queue().group().queue(cpu);
        hold.queue.set(queue.0);
        hold.clock.set(clock_of(queue, ts));
        hold.since.set(ts);
    }
}

/// A census has found the thread, which may be waiting already.
#[inline(always)]
pub fn found(task: Task, thread: &Thread) {
    if is_seen() && thread.in_scope.get() && thread.hold.state.get() == Hold::NEVER_SEEN {
        let waits = task.state() == 0 && !task.is_on_cpu();
        let state = if waits { Hold::PREEMPTED } else { Hold::FREE };
        begin(task, &thread.hold, state, kernel::now(), Surveyor::TaskScan);
    }
}

/// After the recording, for the wait that the trace ends in.
#[inline(always)]
pub fn still_waiting(step: Iteration, thread: &Thread) {
    if is_seen()
        && thread.in_scope.get()
        && is_touched(step.task, &thread.hold)
        && let Some(survey) = kernel::survey(Surveyor::TaskScan)
    {
        fill(step.task, thread, kernel::now(), survey);
        step.write(bytes(survey));
    }
}

#[inline(always)]
fn begin(task: Task, hold: &Hold, state: u32, ts: u64, surveyor: Surveyor) {
    let queue = follow!(task.0, task_cfs_rq);
    let group: u64 = queue.get(setting!(throttling.queue_group));
    hold.state.set(if is_fair(task) { state } else { Hold::FREE });
    hold.queue.set(queue.address());
    hold.clock.set(queue.get(setting!(throttling.queue_held_total)));
    hold.since.set(ts);
    if is_held(queue) || hold.group.get() != group {
        hold.group.set(group);
        look_closer(task, hold, surveyor);
    }
}

#[inline(never)]
fn look_closer(task: Task, hold: &Hold, surveyor: Surveyor) {
    let Some(survey) = kernel::survey(surveyor) else { return };
    let ts = hold.since.get();
    hold.clock.set(clock_of(Queue(hold.queue.get()), ts));
    (survey.held.ts, survey.held.since) = (ts, ts);
    climb(task, survey);
}

/// All that a thread without a quota pays at the end of a wait.
#[inline(always)]
fn is_touched(task: Task, hold: &Hold) -> bool {
    let queue = follow!(task.0, task_cfs_rq);
    let total: u64 = queue.get(setting!(throttling.queue_held_total));
    hold.state.get() >= Hold::WOKEN
        && (total != hold.clock.get()
            || is_held(queue)
            || hold.lost.get() != 0
            || (hold.queue.get() != queue.address() && was_held(hold)))
}

/// Whether the queue that a move to another cgroup took the thread from held it.
#[inline(always)]
fn was_held(hold: &Hold) -> bool {
    let queue = Queue(hold.queue.get());
    queue.is_held() || queue.held_total() != hold.clock.get()
}

#[inline(always)]
fn send(task: Task, thread: &Thread, ts: u64) -> bool {
    let Some(survey) = kernel::survey(Surveyor::Scheduler) else { return false };
    fill(task, thread, ts, survey);
    ring::send(class::SCHED, ts, bytes(survey))
}

#[inline(never)]
fn fill(task: Task, thread: &Thread, ts: u64, survey: &mut Survey) {
    let (hold, queue) = (&thread.hold, Queue(thread.hold.queue.get()));
    let record = &mut survey.held;
    (record.ts, record.kind, record.key) = (ts, kind::THROTTLED_WAIT, thread.key);
    // If its arrival went unseen, a hold that is going on is the one that ends its run.
    let ran = task.global_tid() == Task::current().global_tid();
    let clock = if ran { queue.held_total() } else { clock_of(queue, ts) };
    (record.since, record.dur) = (hold.since.get(), clock.saturating_sub(hold.clock.get()));
    climb(task, survey);
    survey.held.flags = 0;
    if hold.lost.get() == 0 && is_fair(task) && Entity::of(task).queue().0 == queue.0 {
        if kernel::is_timed() {
            survey.held.flags |= ThrottledWait::TIMED;
        }
        if kernel::quota_shared().is_some_and(|shared| shared.lost_at.read() < hold.since.get()) {
            survey.held.flags |= ThrottledWait::ALL_REPORTED;
        }
    }
}

#[inline(always)]
fn bytes(survey: &Survey) -> Bytes {
    Bytes::prefix(&survey.held, size_of::<ThrottledWait>() + 8 * at_most::<MAX_DEPTH>(survey.depth))
}

/// Watches, observes and lists the task's queue and those above it.
#[inline(always)]
fn climb(task: Task, survey: &mut Survey) {
    (survey.cursor, survey.depth) = (Entity::of(task).0, 0);
    kernel::repeat(MAX_DEPTH, || {
        let entity = Entity(opaque(&survey.cursor));
        let Some(parent) = entity.parent() else { return false };
        let (queue, depth) = (entity.queue(), at_most::<{ MAX_DEPTH - 1 }>(opaque(&survey.depth)));
        (survey.queues[depth], survey.depth, survey.cursor) = (queue.0, depth + 1, parent.0);
        queue.group().watch();
        throttles::observe(queue, survey);
        true
    });
}

/// How long the queue has been held in all, up to `ts`.
#[inline(always)]
fn clock_of(queue: Queue, ts: u64) -> u64 {
    let total = queue.held_total();
    match queue.held_since() {
        0 => total,
        since => total + ts.saturating_sub(since.wrapping_add(clock::offset(ts))),
    }
}

#[inline(always)]
fn is_held(queue: Object) -> bool {
    queue.get::<u32>(setting!(throttling.queue_holders)) != 0
}

/// No quota of this kind holds a real-time or a deadline task.
#[inline(always)]
fn is_fair(task: Task) -> bool {
    task.priority() >= kernel::FIRST_FAIR_PRIORITY
}

#[inline(always)]
fn parks_tasks() -> bool {
    setting!(throttling.style) == style::TASKS
}
