//! Reads each CPU's perf counters at the ends of *intervals*, and sends their growth. An interval
//! ends at a context switch, when the running thread's description changes, and when the recorder
//! asks for a flush.

use tracer_common::records::{Counts, MAX_COUNTERS, Reading, ThreadKey, class, kind};

use crate::kernel::{self, Bytes, CounterState, Counters, SharedWord, Task, at_most, setting};
use crate::on_cpu::OnCpuSpan;
use crate::storage::Thread;
use crate::{calls, ring};

#[inline(always)]
pub fn are_on() -> bool {
    setting!(counters) != 0 && ring::wants(class::COUNTERS)
}

#[inline(always)]
pub fn switched(ts: u64, prev: (Task, Option<&Thread>), next: (Task, Option<&Thread>)) {
    if !are_on() {
        return;
    }
    let ending = OnCpuSpan::new(prev.1, prev.0.switches().wrapping_sub(1));
    let known = prev.1.is_some_and(|thread| thread.known.get());
    if !next_interval(ts, ending, OnCpuSpan::new(next.1, next.0.switches()), known)
        && ending != OnCpuSpan::NONE
    {
        ring::lose(class::COUNTERS, ts, false);
    }
}

/// Ends the interval of a task that keeps running, if it runs on this CPU. `before` is the task's
/// span as it was before any change of scope.
#[inline(always)]
pub fn split(ts: u64, task: Task, thread: &Thread, before: OnCpuSpan) {
    if are_on() && task.global_tid() == Task::current().global_tid() {
        next_interval(ts, before, OnCpuSpan::of(task, thread), thread.known.get());
    }
}

/// Runs just after a switch, and begins an interval if the kernel did not report the switch itself.
#[inline(always)]
pub fn resumed() {
    let task = Task::current();
    if are_on()
        && let (Some(thread), Some(counter_state)) = (Thread::of(task), kernel::counter_state())
    {
        let span = OnCpuSpan::of(task, thread);
        if !span.owns(counter_state) {
            next_interval(kernel::now(), OnCpuSpan::NONE, span, true);
        }
    }
}

/// Ends the current interval. The recorder runs this on each CPU, so that threads that never switch
/// are counted too.
#[inline(always)]
pub fn flush() {
    let task = Task::current();
    if let (true, Some(thread)) = (ring::recording(), Thread::of(task)) {
        split(kernel::now(), task, thread, OnCpuSpan::of(task, thread));
    }
}

/// Ends one interval and begins the next. Returns false if it has interrupted another program that
/// was doing the same.
#[inline(never)]
fn next_interval(ts: u64, ending: OnCpuSpan, beginning: OnCpuSpan, known: bool) -> bool {
    let (Some(counter_state), Some(counters)) = (kernel::counter_state(), Counters::get()) else {
        return true;
    };
    if counter_state.busy.read() != 0 {
        return false;
    }
    counter_state.busy.write(1);
    let owner = OnCpuSpan(counter_state.owner.read());
    let began = if owner == OnCpuSpan::NONE { 0 } else { counter_state.since.read() };
    // A flush may have run since `ts` was read.
    let ts = ts.max(began);
    if ending.0 | beginning.0 != 0 {
        read(counters, counter_state, ts);
    }
    if ending != OnCpuSpan::NONE {
        let growth = (ending == owner).then_some(&counter_state.record.growth);
        calls::clocks::interval_ended(growth, ending != beginning);
    }
    if ending.0 | owner.0 != 0 {
        let whole = ending == owner;
        let key = ThreadKey(ending.0 as u32);
        counter_state.record.counts =
            Counts { ts, kind: kind::COUNTS, whole: whole.into(), _pad: [0; 2], key, since: began };
        let readings = at_most::<MAX_COUNTERS>(setting!(counters) as usize);
        let len = size_of::<Counts>() + readings * size_of::<Reading>();
        if (whole && !known)
            || !ring::send(class::COUNTERS, ts, Bytes::prefix(&counter_state.record, len))
        {
            ring::lose_interval(class::COUNTERS, if began == 0 { ts } else { began }, ts, false);
        }
    }
    counter_state.owner.write(beginning.0);
    counter_state.since.write(ts);
    counter_state.busy.write(0);
    true
}

#[inline(always)]
fn read(counters: Counters, counter_state: &mut CounterState, ts: u64) {
    let first = kernel::this_cpu() * setting!(counters);
    for index in 0..MAX_COUNTERS {
        if index >= setting!(counters) as usize {
            break;
        }
        let (latest, growth) =
            (&mut counter_state.latest[index], &mut counter_state.record.growth[index]);
        let now = counters.read(first + index as u32, ts);
        *growth = now.since(*latest);
        *latest = now;
    }
}
