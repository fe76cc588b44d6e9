//! Finds where a task parks. A future has no stack while it waits, so the stack is copied when the
//! future keeps its waker, and is sent if the task then parks.

use tracer_common::records::{class, kind};
use tracer_common::stacks::StackRecord;

use crate::kernel::{self, Bytes, Task, UserMemory, at_most, read_opaque};
use crate::storage::{MAX_PLACE_STACK, Thread, TokioThread};
use crate::{ring, stacks};

/// What a stack costs of a thread's budget, in nanoseconds, and how far that may be overdrawn. How
/// long a wait will be is not known yet, so a thread sends 500 stacks a second.
const PRICE: u64 = 2_000_000;
const CREDIT: u64 = 1_000_000_000;

#[inline(never)]
pub fn copy(state: &mut TokioThread) {
    state.has_place = 0;
    if state.placed_until > kernel::now() + CREDIT || !ring::is_on(class::WAIT_STACKS) {
        return;
    }
    let task = Task::current();
    task.copy_registers(&mut state.place.user);
    let sp = state.place.user.registers[stacks::SP];
    let depth = stacks::stack_end(UserMemory::<false>(task), sp).wrapping_sub(sp);
    let len = at_most::<MAX_PLACE_STACK>(depth as usize);
    state.place.stack_len = len as u32;
    state.has_place = kernel::read_user(&mut state.stack[..len], sp).into();
}

/// A wait is whole without its place, so one that does not fit is no loss.
#[inline(never)]
pub fn send(state: &mut TokioThread, thread: &Thread) {
    let (now, place) = (kernel::now(), &mut state.place);
    state.placed_until = state.placed_until.max(now) + PRICE;
    (place.ts, place.kind, place.key) = (now, kind::ASYNC_STACK, thread.key);
    place.period = state.subject.id;
    let len = at_most::<MAX_PLACE_STACK>(read_opaque(&place.stack_len) as usize);
    if ring::is_nearly_empty() {
        ring::send_if_half_empty(Bytes::prefix(place, size_of::<StackRecord>() + len));
    }
}
