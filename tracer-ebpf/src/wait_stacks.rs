//! Copies the stack on which a thread waited. The stack is the same when the thread resumes as when
//! it left the CPU, and by then the wait's length is known, so only long waits cost a copy.

use tracer_common::records::{class, kind};
use tracer_common::stacks::{MAX_WAIT_BYTES, MAX_WAIT_KERNEL_FRAMES, MAX_WAIT_STACK};

use crate::kernel::{
    self, Iteration, Object, SharedWord, StackBuffer, StackUse, Task, UserMemory, setting, state,
};
use crate::storage::Thread;
use crate::{ring, self_timing, stacks, wait_objects};

/// The rate limit saves up unused stacks for at most this many nanoseconds, which allows a burst.
const BURST: u64 = 1_000_000_000;

/// Decides whether the wait that ends at this switch gets a stack. It must be called before the
/// thread's `switched_at` is updated.
#[inline(always)]
pub fn arriving(thread: &Thread, switches: u64, ts: u64) {
    // A new thread has not run yet, so it has no stack to show.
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

/// Works like [`arriving`], for a thread that resumes after recording has stopped. It would have
/// left its wait before [`still_waiting`] reached it.
#[inline(never)]
pub fn arriving_late(task: Task) {
    if let Some(thread) = Thread::of(task).filter(|thread| thread.in_scope.get())
        && ring::is_on(class::SCHED)
        && task.switches() == recorded_switches(thread)
    {
        arriving(thread, task.switches(), kernel::control().map_or(0, |it| it.stopped.read()));
    }
}

/// Returns the kernel's count of the thread's switches at the start of the wait that the recorder
/// believes it to be in.
#[inline(always)]
fn recorded_switches(thread: &Thread) -> u64 {
    match thread.switches.get() {
        0 => thread.switches_when_described.get(),
        switches => switches,
    }
}

/// Sends the current thread's stack if [`arriving`] asked for it. It is called just after the
/// thread has got a CPU.
#[inline(always)]
pub fn resumed(ctx: Object) {
    let cpu = kernel::cpu_state(kernel::this_cpu()).filter(|cpu| cpu.stack_wanted.read() != 0);
    let Some(cpu) = cpu else { return };
    cpu.stack_wanted.write(0);
    let task = Task::current();
    // If the thread's switch was lost, the recorder would attribute this stack to an earlier wait.
    if let Some(thread) = Thread::of(task)
        && thread.in_scope.get()
        && thread.waited_long.get()
        && thread.lost_at.get() == 0
    {
        self_timing::timed!(class::WAIT_STACKS, send(ctx, task, thread));
    }
}

/// Sends the stack as a wait begins, on kernels where no program runs when a thread resumes. The
/// wait is predicted to be long if the thread's previous one was. This runs just after the program
/// that records the switch.
#[inline(always)]
pub fn leaving(ctx: Object, task: Task) {
    if let Some(thread) = Thread::of(task)
        && thread.in_scope.get()
        && thread.waited_long.get()
        && thread.lost_at.get() == 0
        && task.state() & state::DEAD == 0
        && ring::wants(class::SCHED)
    {
        self_timing::timed!(class::WAIT_STACKS, send(ctx, task, thread));
    }
}

#[inline(always)]
fn send(ctx: Object, task: Task, thread: &Thread) {
    let (true, Some(cpu)) =
        (ring::is_on(class::WAIT_STACKS), kernel::cpu_state(kernel::this_cpu()))
    else {
        return;
    };
    let ts = kernel::now();
    let Some(next) = next_within_rate(cpu.next_stack_at.read(), ts) else { return };
    cpu.next_stack_at.write(next);
    let Some(buffer) = StackBuffer::of(StackUse::Wait, MAX_WAIT_BYTES) else { return };
    buffer.copy_own_kernel_frames(ctx, MAX_WAIT_KERNEL_FRAMES as u32);
    copy_user(buffer, UserMemory::<false>(task));
    (buffer.head.ts, buffer.head.kind, buffer.head.key) = (ts, kind::WAIT_STACK, thread.key);
    ring::send_or_lose(class::WAIT_STACKS, ts, buffer.record());
}

/// Takes the time from which a stack is due, and returns that of the next. A stack that is not due
/// yet is counted as lost.
#[inline(always)]
pub fn next_within_rate(due: u64, ts: u64) -> Option<u64> {
    let due = due.max(ts.saturating_sub(BURST));
    if due > ts {
        kernel::increment(&kernel::cpu_state(kernel::this_cpu())?.stacks_over_rate);
        return None;
    }
    Some(due + setting!(wait_stack_interval))
}

#[inline(always)]
fn copy_user<const OTHER: bool>(buffer: &mut StackBuffer, memory: UserMemory<OTHER>) {
    if !memory.0.is_kernel_thread() {
        wait_objects::append(buffer, memory);
        stacks::plan(buffer, memory, MAX_WAIT_STACK as u64);
        stacks::copy(buffer, memory);
        stacks::copy_title(buffer, memory);
    }
}

/// Writes the stack of a thread that is still waiting at the end of a trace, a part or an incident.
#[inline(always)]
pub fn still_waiting(step: Iteration) {
    let task = step.task;
    let (Some(thread), Some(control)) = (Thread::of(task), kernel::control()) else { return };
    let recorded = recorded_switches(thread);
    let has_not_run = || !task.is_on_cpu() && task.switches() == recorded;
    let end = match control.stopped.read() {
        0 => kernel::now(),
        stopped => stopped,
    };
    let waited = end.saturating_sub(thread.switched_at.get());
    if !thread.in_scope.get()
        || task.is_zombie()
        || waited < setting!(wait_threshold)
        || recorded == 0
        || !has_not_run()
    {
        return;
    }
    let Some(buffer) = StackBuffer::of(StackUse::OpenWait, MAX_WAIT_BYTES) else { return };
    buffer.copy_kernel_frames(task, MAX_WAIT_KERNEL_FRAMES as u32);
    copy_user(buffer, UserMemory::<true>(task));
    // The stack is only valid if the thread did not run during the copy either.
    if has_not_run() {
        (buffer.head.ts, buffer.head.kind, buffer.head.key) =
            (kernel::now(), kind::WAIT_STACK, thread.key);
        step.write(buffer.record());
    }
}
