//! Finds both stacks of a thread of a Go program: its goroutine's, and the system stack on which
//! the runtime and C code run.

use super::{FP, SP};
use crate::goroutines::{self, CURRENT_GOROUTINE, SAVED_SP, STACK_HIGH, STACK_LOW, THREAD};
use crate::kernel::{StackBuffer, UserMemory, X86};

/// Offsets in `runtime.g`. The last is 8 less from Go 1.25 on.
const SAVED_IP: u64 = 64;
const SAVED_LR: u64 = 96;
/// Go code keeps the goroutine in `r14` or `x28`.
const G: usize = if X86 { 14 } else { 28 };
/// An idle system stack holds less than this. With C's frames on it, it holds more.
const MIN_CALLBACK_BYTES: u64 = 192;
/// The vdso's frames number fewer than this.
const MAX_LINKS: usize = 6;

/// Notes the goroutine's id, if this is a thread of a Go program. Outside a signal handler, it also
/// plans the copies of both stacks.
#[inline(never)]
pub fn plan<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    is_in_handler: bool,
) {
    let Some(scratch) = buffer.scratch.first_chunk_mut() else { return };
    let registers = &buffer.head.user.registers;
    let running = goroutines::running(memory, (registers[G], registers[SP]), true, scratch);
    if running == 0 {
        return;
    }
    let thread = memory.word(running + THREAD);
    let (current, moved) = goroutines::current(memory, thread);
    buffer.head.user.task = goroutines::id(memory, current);
    if is_in_handler {
        return;
    }
    let system = memory.word(thread);
    let user = &mut buffer.head.user;
    let sp = user.registers[SP];
    let system_top = memory.word(system + STACK_HIGH);
    // Without cgo, the thread-local storage is inside `m`, and says nothing of where the stack ends.
    if memory.0.thread_pointer().wrapping_sub(thread) < CURRENT_GOROUTINE && system_top > sp {
        buffer.stack_end = system_top + MIN_CALLBACK_BYTES;
    }
    if current == 0 {
        return;
    }

    let low = memory.word(current + STACK_LOW);
    let high = memory.word(current + STACK_HIGH);
    user.go.system_sp = memory.word(system + SAVED_SP);
    if (low..high).contains(&sp) {
        buffer.stack_end = high;
        if system_top.wrapping_sub(user.go.system_sp) > MIN_CALLBACK_BYTES {
            user.second_stack = user.go.system_sp;
            buffer.second_end = super::stack_end(memory, user.go.system_sp);
        }
        return;
    }
    buffer.second_end = high;
    if running != current {
        user.go.goroutine = current;
        user.go.sp = memory.word(current + SAVED_SP);
        user.go.ip = memory.word(current + SAVED_IP);
        user.go.lr = memory.word(current + SAVED_LR - moved);
        user.second_stack = user.go.sp;
        // While the stack is being moved, the saved pointer and the bounds may not match.
        if !(low..high).contains(&user.go.sp) {
            buffer.second_end = u64::MAX;
        }
        return;
    }
    // A call of the vdso borrows the system stack and saves nothing. Frame pointers lead back.
    let mut link = user.registers[FP];
    for _ in 0..MAX_LINKS {
        if (low..high).contains(&link) {
            user.second_stack = link;
            return;
        }
        link = memory.word(link);
    }
}
