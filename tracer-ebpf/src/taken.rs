//! Measures the time that interrupts, the hypervisor and reclaim take from the threads of the scope.
//!
//! Each CPU keeps totals. A switch compares them with those that it last saw, so a run that lost
//! nothing sends nothing. Timer interrupts do the same during a long run, which dates its losses.

use tracer_common::memory::stall;
use tracer_common::records::{ThreadKey, class, kind};
use tracer_common::settings::ABSENT;
use tracer_common::taken::{Stopwatch, Taken, TakenClocks};

use crate::kernel::{self, Bytes, SharedWord, Task, follow, setting};
use crate::storage::Thread;
use crate::{memory, out_of_scope, ring, wake};

/// A run is reported at most once in this many nanoseconds, however many timers expire.
const MIN_INTERVAL: u64 = 900_000;

#[inline(always)]
fn clocks() -> Option<&'static TakenClocks> {
    kernel::cpu_state(kernel::this_cpu()).map(|cpu| &cpu.taken)
}

#[inline(always)]
fn stop(watch: &Stopwatch, now: impl FnOnce() -> u64) {
    let since = watch.since.read();
    if since != 0 {
        // An interrupt between the two stores must not see this time twice.
        watch.since.write(0);
        watch.total.write(watch.total.read() + now().saturating_sub(since));
    }
}

#[inline(always)]
fn read(watch: &Stopwatch, ts: u64) -> u64 {
    let since = watch.since.read();
    watch.total.read() + if since == 0 { 0 } else { ts.saturating_sub(since) }
}

/// Returns the stolen time of the task's CPU.
#[inline(always)]
fn stolen(task: Task) -> u64 {
    match setting!(memory.rq_steal) {
        ABSENT => 0,
        offset => follow!(follow!(task.0, task_cfs_rq), cfs_rq_rq).get(offset),
    }
}

#[inline(always)]
fn may_be_in_scope(task: Task) -> bool {
    !task.is_idle() && !out_of_scope::is_known(task)
}

/// Starts to time a device's handler, unless it interrupts a softirq that is being timed.
#[inline(always)]
pub fn handler_begins() {
    if let Some(clocks) = clocks().filter(|clocks| clocks.soft.since.read() == 0)
        && may_be_in_scope(Task::current())
    {
        clocks.hard.since.write(kernel::now());
    }
}

#[inline(always)]
pub fn handler_ends() {
    if let Some(clocks) = clocks() {
        stop(&clocks.hard, kernel::now);
    }
}

/// Notes that the current thread is sending a local packet. Delivering it is the thread's own work.
#[inline(always)]
pub fn own_packet_queued() {
    if let Some(clocks) = clocks() {
        clocks.own_packet.write(1);
    }
}

#[inline(always)]
pub fn softirq_begins(vector: u32) {
    let Some(clocks) = clocks() else { return };
    if vector == wake::vector::NET_RX && clocks.own_packet.read() != 0 {
        clocks.own_packet.write(0);
    } else if clocks.times_softirqs.read() != 0 && may_be_in_scope(Task::current()) {
        clocks.soft.since.write(kernel::now());
    }
}

#[inline(always)]
pub fn softirq_ends() {
    if let Some(clocks) = clocks() {
        clocks.times_softirqs.write(1);
        stop(&clocks.soft, kernel::now);
    }
}

#[inline(always)]
pub fn reclaim_begins() {
    if let Some(clocks) = clocks() {
        clocks.reclaim.since.write(kernel::now());
    }
}

#[inline(always)]
pub fn reclaim_ends() {
    if let Some(clocks) = clocks() {
        stop(&clocks.reclaim, kernel::now);
    }
}

/// Sends a [`Taken`] record, if one is needed, ahead of the switch that ends the run. Returns false if
/// it did not fit. `leaving` is the thread of `prev` if that is in the scope.
#[inline(always)]
pub fn leaving(prev: Task, leaving: Option<&Thread>, state: u32, ts: u64) -> bool {
    let Some(clocks) = clocks() else { return true };
    let changed = (clocks.hard.total.read() + clocks.soft.total.read()) ^ clocks.seen_irq.read()
        | stolen(prev) ^ clocks.seen_steal.read()
        | clocks.reclaim.total.read() ^ clocks.seen_reclaim.read()
        | clocks.reclaim.since.read();
    let is_plain = changed == 0 && !leaving.is_some_and(|thread| memory::may_stall(prev, thread));
    is_plain || settle(prev, leaving, state, ts)
}

#[inline(never)]
fn settle(prev: Task, leaving: Option<&Thread>, state: u32, ts: u64) -> bool {
    let Some(clocks) = clocks() else { return true };
    stop(&clocks.reclaim, || ts);
    let mut taken = unseen(clocks, prev, ts);
    mark_seen(clocks, &taken);
    let Some(thread) = leaving else { return true };
    if taken.key != thread.key {
        // The kernel hid the thread's arrival, so this time may have been another's.
        (taken.key, taken.irq, taken.steal, taken.reclaim) = (thread.key, 0, 0, 0);
    }
    taken.stall = memory::stall_of(prev, thread, state);
    is_empty(&taken) || ring::send(class::SCHED, ts, Bytes::of(&taken))
}

/// Begins the next run. It must follow [`leaving`].
#[inline(always)]
pub fn arriving(arriving: Option<&Thread>, ts: u64) {
    let Some(clocks) = clocks() else { return };
    clocks.key.write(arriving.map_or(0, |thread| thread.key.0.into()));
    clocks.since.write(ts);
    if arriving.is_some_and(|thread| thread.paging.reclaiming.get()) {
        clocks.reclaim.since.write(ts);
    }
}

/// Reports what the current run has lost so far. It is called in a hardware interrupt.
#[inline(always)]
pub fn timer_ends() {
    let (task, Some(clocks)) = (Task::current(), clocks()) else { return };
    if !may_be_in_scope(task) || !ring::wants(class::SCHED) {
        return clocks.key.write(0);
    }
    let ts = kernel::now();
    if ts.wrapping_sub(clocks.since.read()) < MIN_INTERVAL {
        return;
    }
    let Some(thread) = Thread::of(task).filter(|thread| thread.in_scope.get()) else {
        return clocks.key.write(0);
    };
    if !thread.paging.reclaiming.get() && clocks.key.read() != u64::from(thread.key.0) {
        clocks.reclaim.since.write(0);
    }
    let taken = unseen(clocks, task, ts);
    // The totals are not a thread's own until a switch or a timer has found it on this CPU.
    if taken.key != thread.key
        || is_empty(&taken)
        || ring::is_intact(class::SCHED) && ring::send(class::SCHED, ts, Bytes::of(&taken))
    {
        mark_seen(clocks, &taken);
        clocks.key.write(thread.key.0.into());
        clocks.since.write(ts);
    }
}

/// Returns by how much the totals have grown since they were last seen.
#[inline(always)]
fn unseen(clocks: &TakenClocks, task: Task, ts: u64) -> Taken {
    let irq = clocks.hard.total.read() + read(&clocks.soft, ts);
    Taken {
        ts,
        kind: kind::TAKEN,
        stall: stall::NONE,
        _pad: [0; 2],
        key: ThreadKey(clocks.key.read() as u32),
        since: clocks.since.read(),
        irq: irq.saturating_sub(clocks.seen_irq.read()),
        steal: stolen(task).saturating_sub(clocks.seen_steal.read()),
        reclaim: read(&clocks.reclaim, ts).saturating_sub(clocks.seen_reclaim.read()),
    }
}

#[inline(always)]
fn mark_seen(clocks: &TakenClocks, taken: &Taken) {
    clocks.seen_irq.write(clocks.seen_irq.read() + taken.irq);
    clocks.seen_steal.write(clocks.seen_steal.read() + taken.steal);
    clocks.seen_reclaim.write(clocks.seen_reclaim.read() + taken.reclaim);
}

#[inline(always)]
fn is_empty(taken: &Taken) -> bool {
    taken.irq | taken.steal | taken.reclaim | u64::from(taken.stall) == 0
}
