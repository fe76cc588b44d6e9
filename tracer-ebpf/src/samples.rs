//! Decides what becomes of a sample of a perf event.
//!
//! perf copies only the registers and the stack above them. If a thread needs more than that, its
//! whole sample is written to the BPF ring instead, so no two records have to be matched.

use tracer_common::records::kind;
use tracer_common::stacks::{MAX_SAMPLE_BYTES, MAX_SAMPLE_KERNEL_FRAMES, MAX_SAMPLE_STACK};

use crate::kernel::{self, Overflow, StackBuffer, StackUse, Task, UserMemory, setting};
use crate::storage::Thread;
use crate::{ring, stacks};

/// Returns whether perf is to write the sample.
#[inline(always)]
pub fn filter(ctx: Overflow) -> bool {
    let task = Task::current();
    let Some(thread) = Thread::of(task).filter(|thread| thread.is_in_scope_now(task)) else {
        return false;
    };
    if send(ctx, task, thread) {
        return false;
    }
    if let Some(cpu) = kernel::cpu_state(kernel::this_cpu()) {
        // The kernel's barrier before it publishes the perf ring's head also publishes this count.
        kernel::increment(&cpu.samples_taken);
    }
    true
}

/// Writes the sample if perf's would lack something, and returns whether it did. If the ring is too
/// full, perf's sample is better than none.
#[inline(always)]
fn send(ctx: Overflow, task: Task, thread: &Thread) -> bool {
    if setting!(read_kernel) == 0 || task.is_kernel_thread() || task.start_stack() == 0 {
        return false;
    }
    let Some(buffer) = StackBuffer::of(StackUse::Sample, MAX_SAMPLE_BYTES) else { return false };
    let memory = UserMemory::<false>(task);
    let needs_more = stacks::plan(buffer, memory, MAX_SAMPLE_STACK as u64)
        || kernel::runtime_settings(task).is_some()
        || stacks::has_hole(buffer, memory);
    if !needs_more {
        return false;
    }
    buffer.copy_own_kernel_frames(ctx.0, MAX_SAMPLE_KERNEL_FRAMES as u32);
    stacks::copy(buffer, memory);
    let head = &mut buffer.head;
    (head.kind, head.tid) = (kind::SAMPLE, thread.ids.get().tid);
    (head.event, head.period) = (ctx.event(), ctx.period());
    head.ts = kernel::now();
    ring::send_if_half_empty(buffer.record())
}
