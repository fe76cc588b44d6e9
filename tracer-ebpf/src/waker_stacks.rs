//! Copies the stack of a thread that ends another's long wait. For a lock, that is where its holder
//! let go of it.
//!
//! This is a program of its own, which runs just after the one that records the wakeup. Together
//! they would need more stack than a program has.

use tracer_common::records::{ThreadKey, class, kind};
use tracer_common::settings::wait_stacks::NEVER;
use tracer_common::stacks::{MAX_WAIT_BYTES, MAX_WAIT_KERNEL_FRAMES, MAX_WAIT_STACK};

use crate::kernel::{self, Bytes, Object, StackBuffer, StackUse, Task, UserMemory, setting};
use crate::storage::Thread;
use crate::{ring, self_timing, stacks, wait_stacks};

/// One call wakes its next thread within this many nanoseconds.
const SAME_CALL: u64 = 20_000;

/// Asks for the current thread's stack, if it has just ended a long wait of this one.
#[inline(always)]
pub fn waking(task: Task, thread: &Thread) {
    if setting!(wait_stacks) != NEVER
        && thread.woken_at.get().wrapping_sub(thread.switched_at.get()) >= setting!(wait_threshold)
        && !task.is_on_cpu()
        && !task.is_kernel_thread()
        && ring::is_on(class::WAIT_STACKS)
        && let Some(state) = kernel::waker_stacks()
    {
        state.woken = thread.key;
    }
}

/// Sends the current thread's stack if [`waking`] asked for it.
#[inline(always)]
pub fn woke(ctx: Object, task: Task) {
    let Some(state) = kernel::waker_stacks().filter(|it| it.woken != ThreadKey::NONE) else {
        return;
    };
    let woken = core::mem::replace(&mut state.woken, ThreadKey::NONE);
    // The request is an old one if it was made before this program was attached.
    if let Some(thread) = Thread::of(task).filter(|it| it.key == woken && it.lost_at.get() == 0)
        && let Some(waker) = Thread::of(Task::current()).filter(|waker| waker.in_scope.get())
        && thread.waker.get() == waker.key
    {
        self_timing::timed!(class::WAIT_STACKS, send(ctx, waker.key, woken));
    }
}

#[inline(always)]
fn send(ctx: Object, waker: ThreadKey, woken: ThreadKey) {
    let (Some(state), Some(buffer)) =
        (kernel::waker_stacks(), StackBuffer::of(StackUse::Wait, MAX_WAIT_BYTES))
    else {
        return;
    };
    let (ts, task) = (kernel::now(), Task::current());
    let head = &mut buffer.head;
    (head.ts, head.kind, head.key, head.tid) = (ts, kind::WAKER_STACK, waker, woken.0);
    // A broadcast wakes many threads, and pays for one stack.
    let site = task.call_site();
    let differs = (site[0] ^ state.site[0]) | (site[1] ^ state.site[1]) | (site[2] ^ state.site[2]);
    let is_repeat = state.waker == waker && differs == 0 && ts - state.woke_at < SAME_CALL;
    if is_repeat && !task.is_kernel_thread() {
        head.kind = kind::SAME_WAKER_STACK;
        ring::send_or_lose(class::WAIT_STACKS, ts, Bytes::of(&*head));
        state.woke_at = kernel::now();
        return;
    }
    (state.waker, state.site) = (ThreadKey::NONE, site);
    let Some(next) = wait_stacks::next_within_rate(state.next_stack_at, ts) else { return };
    state.next_stack_at = next;
    buffer.copy_own_kernel_frames(ctx, MAX_WAIT_KERNEL_FRAMES as u32);
    if task.has_user_memory() {
        stacks::plan(buffer, UserMemory::<false>(task), MAX_WAIT_STACK as u64);
        stacks::copy(buffer, UserMemory::<false>(task));
    }
    if ring::send_or_lose(class::WAIT_STACKS, ts, buffer.record()) {
        (state.waker, state.woke_at) = (buffer.head.key, kernel::now());
    }
}
