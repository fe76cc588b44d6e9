//! Where a thread waited. Its stack is the same when it resumes as when it left, and by then the
//! wait's length is known, so only long waits cost a stack.

use tracer_common::records::{Status, class, kind};
use tracer_common::settings::wait_stacks as mode;

use crate::kernel::{self, Iteration, Object, SharedWord, StackBuffer, Task, Whose, setting};
use crate::thread::Thread;
use crate::{meter, ring};

/// A quiet spell saves up for this long a burst.
const BURST: u64 = 1_000_000_000;

/// Called at the switch that ends a wait, before the thread's `switched_at` moves on.
#[inline(always)]
pub fn arriving(thread: &Thread, switches: u64, ts: u64) {
    // A new thread has been nowhere yet.
    let long =
        ts.wrapping_sub(thread.switched_at.get()) >= setting!(wait_threshold) && switches != 0;
    thread.waited_long.set(long);
    if long
        && ring::is_on(class::WAIT_STACKS)
        && let Some(cpu) = kernel::cpu_state(kernel::this_cpu())
    {
        cpu.stack_wanted.write(1);
    }
}

/// After the recording has stopped. The thread would be gone before [`still_waiting`] came to it.
#[inline(never)]
pub fn arriving_late(task: Task) {
    if let Some(thread) = Thread::of(task).filter(|thread| thread.in_scope.get())
        && ring::is_on(class::SCHED)
        && task.switches() == recorded_switches(thread)
    {
        arriving(thread, task.switches(), kernel::control().map_or(0, |it| it.stopped.read()));
    }
}

/// The kernel's count of its switches when the wait began that the recorder knows it to be in.
#[inline(always)]
fn recorded_switches(thread: &Thread) -> u64 {
    match thread.switches.get() {
        0 => thread.switches_when_described.get(),
        switches => switches,
    }
}

/// Called in a thread that has just got a CPU.
#[inline(always)]
pub fn resumed(ctx: Object) {
    let cpu = kernel::cpu_state(kernel::this_cpu()).filter(|cpu| cpu.stack_wanted.read() != 0);
    let Some(cpu) = cpu else { return };
    cpu.stack_wanted.write(0);
    let task = Task::current();
    // If its switch was lost, the recorder would take this for the stack of an earlier wait.
    if let Some(thread) = Thread::of(task)
        && thread.in_scope.get()
        && thread.waited_long.get()
        && thread.lost_at.get() == 0
    {
        meter::timed!(class::WAIT_STACKS, send(ctx, task, thread));
    }
}

/// Where nothing tells of a thread's resuming, a wait is expected to be as long as its last one.
#[inline(always)]
pub fn leaving(ctx: Object, task: Task, thread: &Thread, status: Status) {
    if setting!(wait_stacks) == mode::ON_RESUME_IF_ALLOWED
        && thread.waited_long.get()
        && status.state != Status::DEAD
        && kernel::control().is_some_and(|control| control.stacks_on_leaving.read() != 0)
    {
        meter::timed!(class::WAIT_STACKS, send(ctx, task, thread));
    }
}

#[inline(never)]
fn send(ctx: Object, task: Task, thread: &Thread) {
    let (true, Some(cpu)) =
        (ring::is_on(class::WAIT_STACKS), kernel::cpu_state(kernel::this_cpu()))
    else {
        return;
    };
    let ts = kernel::now();
    let paid_until = cpu.stacks_paid_until.read().max(ts.saturating_sub(BURST));
    if paid_until > ts {
        return kernel::increment(&cpu.stacks_over_rate);
    }
    cpu.stacks_paid_until.write(paid_until + setting!(wait_stack_interval));
    let Some(buffer) = StackBuffer::of(task, Whose::Current(ctx)) else { return };
    (buffer.head.ts, buffer.head.kind, buffer.head.key) = (ts, kind::WAIT_STACK, thread.key);
    ring::send_or_lose(class::WAIT_STACKS, ts, buffer.record());
}

/// For a thread that is still in the wait that a trace ends in.
#[inline(always)]
pub fn still_waiting(step: Iteration) {
    let task = step.task;
    let (Some(thread), Some(control)) = (Thread::of(task), kernel::control()) else { return };
    let recorded = recorded_switches(thread);
    let unmoved = || !task.is_on_cpu() && task.switches() == recorded;
    let end = match control.stopped.read() {
        0 => kernel::now(),
        stopped => stopped,
    };
    let waited = end.saturating_sub(thread.switched_at.get());
    if !thread.in_scope.get()
        || task.is_zombie()
        || waited < setting!(wait_threshold)
        || recorded == 0
        || !unmoved()
    {
        return;
    }
    // Its stack is only worth something if it has not run during the copy either.
    if let Some(buffer) = StackBuffer::of(task, Whose::Other).filter(|_| unmoved()) {
        (buffer.head.ts, buffer.head.kind, buffer.head.key) =
            (kernel::now(), kind::WAIT_STACK, thread.key);
        step.write(buffer.record());
    }
}
