//! A thread's own clocks: its total time off the CPU, and the totals of its perf counters. Every
//! call record carries their current values, so the recorder gets a call's share by subtraction,
//! even if other records are lost.

use tracer_common::records::{Call, MAX_COUNTERS, Reading};

use crate::kernel::{self, Counters, SharedWord, Task, setting};
use crate::on_cpu::OnCpuSpan;
use crate::storage::{CallBuffer, Counted, Thread};

#[inline(always)]
fn are_kept() -> bool {
    setting!(probes.call_functions) | setting!(events.has_calls) != 0
}

/// Adds the wait that ends as the thread gets a CPU. `switches` is the kernel's count of the
/// thread's switches.
#[inline(always)]
pub fn arriving(thread: &Thread, switches: u64, ts: u64) {
    if are_kept() && switches != 0 && thread.switches.get() == switches {
        add_wait(thread, ts.saturating_sub(thread.switched_at.get()));
        thread.left_at.set(0);
    }
}

/// Notes that the thread is leaving its CPU. The kernel has already counted that switch.
#[inline(always)]
pub fn leaving(task: Task, thread: &Thread) {
    if are_kept() {
        note_departure(task, thread);
    }
}

#[inline(never)]
fn note_departure(task: Task, thread: &Thread) {
    if let Some(waited) = unseen_wait(task, thread, task.switches().wrapping_sub(1)) {
        add_wait(thread, waited);
    }
    thread.left_at.set(task.run_queue_clock());
}

#[inline(always)]
fn add_wait(thread: &Thread, waited: u64) {
    thread.off_cpu.set(thread.off_cpu.get().wrapping_add(waited));
    thread.timed_waits.set(thread.timed_waits.get().wrapping_add(1));
}

/// Returns the duration of the wait before a thread's current run, if the kernel did not report the
/// switch that ended it. Some kernels withhold the switches away from certain tasks from all
/// tracers, but the scheduler still notes when each thread gets a CPU.
#[inline(always)]
fn unseen_wait(task: Task, thread: &Thread, switches: u64) -> Option<u64> {
    let left_at = thread.left_at.get();
    if left_at == 0 || thread.switches.get() != switches {
        return None;
    }
    // `sched_info_arrive` skips a thread that was preempted on its way to sleep.
    task.last_arrival().checked_sub(left_at).filter(|&waited| waited != 0)
}

/// Adds an interval on the CPU to the current thread's totals. `growth` is `None` unless the whole
/// interval was observed.
#[inline(always)]
pub fn interval_ended(growth: Option<&[Reading; MAX_COUNTERS]>, switched: bool) {
    if !are_kept() {
        return;
    }
    let Some(caller) = kernel::caller(Task::current(), false) else { return };
    let counted = &mut caller.counted;
    let Some(growth) = growth else { return counted.balance = counted.balance.wrapping_add(1) };
    counted.balance = counted.balance.wrapping_sub(switched.into());
    #[expect(clippy::needless_range_loop, reason = "the verifier must see the index's bound")]
    for index in 0..MAX_COUNTERS {
        if index >= setting!(counters) as usize {
            break;
        }
        counted.totals[index] = counted.totals[index].plus(growth[index]);
    }
}

/// Fills in the record's time and clocks. If two attempts are both interrupted, it marks the clocks
/// as not valid.
#[inline(always)]
pub fn read(thread: &Thread, counted: &Counted, record: &mut CallBuffer) {
    if !read_once(thread, counted, record) && !read_once(thread, counted, record) {
        record.call.flags |= Call::UNTIMED | Call::UNCOUNTED;
    }
}

/// Returns false if a switch or a flush of the counters interrupted the reading.
#[inline(never)]
fn read_once(thread: &Thread, counted: &Counted, record: &mut CallBuffer) -> bool {
    let task = Task::current();
    let switches = task.switches();
    kernel::barrier();
    record.call.ts = kernel::now();
    let unseen = unseen_wait(task, thread, switches);
    let timed_waits = thread.timed_waits.get().wrapping_add(unseen.is_some().into());
    record.call.off_cpu = thread.off_cpu.get().wrapping_add(unseen.unwrap_or(0));
    record.call.unseen_switches = switches.wrapping_sub(timed_waits) as u32;
    let steady = setting!(counters) == 0 || read_counters(thread, counted, record);
    kernel::barrier();
    steady && task.switches() == switches
}

#[inline(always)]
fn read_counters(thread: &Thread, counted: &Counted, record: &mut CallBuffer) -> bool {
    let (Some(counter_state), Some(counters)) = (kernel::counter_state(), Counters::get()) else {
        return false;
    };
    let (task, since) = (Task::current(), counter_state.since.read());
    kernel::barrier();
    if !OnCpuSpan::of(task, thread).owns(counter_state) {
        record.call.flags |= Call::UNCOUNTED;
        return true;
    }
    record.call.uncounted_switches = task.switches().wrapping_add(counted.balance) as u32;
    let first = kernel::this_cpu() * setting!(counters);
    for index in 0..MAX_COUNTERS {
        if index >= setting!(counters) as usize {
            break;
        }
        let now = counters.read(first + index as u32, record.call.ts);
        record.readings()[index] =
            counted.totals[index].plus(now.since(counter_state.latest[index]));
    }
    kernel::barrier();
    counter_state.since.read() == since
}
