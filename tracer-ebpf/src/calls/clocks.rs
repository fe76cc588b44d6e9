//! A thread's own clocks: its time off the CPU and its counters. Each record carries their readings,
//! so a call's share does not depend on any other record having arrived.

use tracer_common::records::{Call, MAX_COUNTERS, Reading};

use crate::counters::Stay;
use crate::kernel::{self, CallBuffer, Counters, SharedWord, Task, setting};
use crate::thread::Thread;

#[repr(C)]
pub struct Counted {
    /// Over the stretches that have ended.
    totals: [Reading; MAX_COUNTERS],
    /// Its sum with the kernel's count of switches stays the same while no stretch is missed.
    balance: u64,
}

/// The thread is getting a CPU, and has the kernel's count of `switches`.
#[inline(always)]
pub fn arriving(thread: &Thread, switches: u64, ts: u64) {
    if setting!(probes.functions) != 0 && switches != 0 && thread.switches.get() == switches {
        let waited = ts.saturating_sub(thread.switched_at.get());
        thread.off_cpu.set(thread.off_cpu.get().wrapping_add(waited));
        thread.timed_waits.set(thread.timed_waits.get().wrapping_add(1));
    }
}

/// A stretch of the current thread has ended, with this `growth` if it was seen whole.
#[inline(always)]
pub fn stretch_ended(growth: Option<&[Reading; MAX_COUNTERS]>, switched: bool) {
    if setting!(probes.functions) == 0 {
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

#[inline(always)]
pub fn read(thread: &Thread, counted: &Counted, record: &mut CallBuffer) {
    if !read_once(thread, counted, record) && !read_once(thread, counted, record) {
        record.call.flags |= Call::UNTIMED | Call::UNCOUNTED;
    }
}

/// False if a switch or a flush came in between.
#[inline(never)]
fn read_once(thread: &Thread, counted: &Counted, record: &mut CallBuffer) -> bool {
    let task = Task::current();
    let switches = task.switches();
    kernel::barrier();
    record.call.ts = kernel::now();
    record.call.off_cpu = thread.off_cpu.get();
    record.call.unseen_switches = switches.wrapping_sub(thread.timed_waits.get()) as u32;
    let steady = setting!(counters) == 0 || read_counters(thread, counted, record);
    kernel::barrier();
    steady && task.switches() == switches
}

#[inline(always)]
fn read_counters(thread: &Thread, counted: &Counted, record: &mut CallBuffer) -> bool {
    let (Some(tally), Some(counters)) = (kernel::tally(), Counters::get()) else { return false };
    let (task, since) = (Task::current(), tally.since.read());
    kernel::barrier();
    if !Stay::of(task, thread).holds(tally) {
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
        record.readings()[index] = counted.totals[index].plus(now.since(tally.latest[index]));
    }
    kernel::barrier();
    tally.since.read() == since
}
