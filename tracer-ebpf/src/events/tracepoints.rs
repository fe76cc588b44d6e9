//! Copies the entry of any tracepoint that fires while a thread of the scope is running. The recorder
//! reads its fields by the kernel's own format.

use tracer_common::events::TracepointHit;
use tracer_common::records::{ThreadKey, class, kind};
use tracer_common::stacks::{MAX_WAIT_BYTES, MAX_WAIT_KERNEL_FRAMES, MAX_WAIT_STACK};

use super::{is_within_rate, read};
use crate::kernel::{
    self, Bytes, Object, SharedWord, StackBuffer, StackUse, Task, UserMemory, read_opaque, setting,
};
use crate::storage::Thread;
use crate::{ring, stacks};

#[inline(always)]
pub fn hit(ctx: Object) {
    let (true, Some(counts)) = (ring::wants(class::CALLS), kernel::event_counts()) else { return };
    let task = Task::current();
    let key = match Thread::of(task) {
        // The recorder's own work on each record would cause more of them.
        Some(thread) if thread.in_scope.get() && !thread.is_recorder() => thread.key,
        None if setting!(events.whole_machine) != 0 => ThreadKey::NONE,
        _ => return,
    };
    let Some(buffer) = kernel::take_tracepoint_buffer() else {
        return kernel::increment(&counts.skipped_events);
    };
    let (ts, cookie) = (kernel::now(), kernel::tracepoint_cookie(ctx));
    buffer.hit =
        TracepointHit { ts, kind: kind::TRACEPOINT, _pad: 0, tracepoint: cookie.tracepoint, key };
    buffer.address = ctx.address();
    kernel::barrier();
    let mut len = u32::from(cookie.size);
    if cookie.locator != 0 {
        let place: u32 = read(read_opaque(&buffer.address), cookie.locator.into());
        len = len.max(u32::from(cookie.origin) + (place & 0xffff) + (place >> 16));
    }
    let len = size_of::<TracepointHit>() + buffer.copy_entry(len as usize);
    // A stack is large, and must not take the room of events.
    if key != ThreadKey::NONE
        && ring::is_nearly_empty()
        && is_within_rate(&counts.next_stack_at, setting!(wait_stack_interval), ts)
    {
        send_stack(ctx, task, key, ts);
    }
    ring::send_or_lose(class::EVENTS, ts, Bytes::prefix(&buffer.hit, len));
    kernel::barrier();
    buffer.taken.write(0);
}

/// The stack precedes its event, and has the same time.
#[inline(always)]
fn send_stack(ctx: Object, task: Task, key: ThreadKey, ts: u64) {
    let Some(buffer) = StackBuffer::of(StackUse::Event, MAX_WAIT_BYTES) else { return };
    (buffer.head.ts, buffer.head.kind, buffer.head.key) = (ts, kind::EVENT_STACK, key);
    buffer.copy_own_kernel_frames(ctx, MAX_WAIT_KERNEL_FRAMES as u32);
    if !task.is_kernel_thread() {
        let memory = UserMemory::<false>(task);
        stacks::plan(buffer, memory, MAX_WAIT_STACK as u64);
        stacks::copy(buffer, memory);
    }
    ring::send_if_half_empty(buffer.record());
}
