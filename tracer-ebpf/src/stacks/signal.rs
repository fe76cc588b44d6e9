//! Finds the stack that a signal handler has interrupted, if the handler has a stack of its own.

use super::SP;
use crate::kernel::{self, StackBuffer, UserMemory, X86, field};

/// The offsets in `ucontext` of the signal stack's start and size, and of the saved stack pointer.
const STACK_START: u64 = 16;
const STACK_SIZE: u64 = 32;
const SAVED_SP: u64 = if X86 { 160 } else { 432 };
const ALIGNMENT: u64 = 16;
/// The registers that the kernel saves above the `ucontext` take 11 KiB with AMX.
const MAX_SAVED: u64 = 16 << 10;

/// Returns whether the thread is on its signal stack. If so, the copy is planned to end with that.
#[inline(always)]
pub fn is_in_handler<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
) -> bool {
    let start: u64 = field!(memory.0.0, task_signal_stack);
    let size: u64 = field!(memory.0.0, task_signal_stack_size);
    let is_inside = buffer.head.user.registers[SP].wrapping_sub(start) < size;
    if is_inside {
        buffer.stack_end = start + size;
    }
    is_inside
}

/// Takes the second stack from the outermost `ucontext`. Its distance from the top depends on the
/// CPU, so it is recognised by its description of the signal stack.
#[inline(never)]
pub fn find_interrupted<const OTHER: bool>(buffer: &mut StackBuffer, memory: UserMemory<OTHER>) {
    buffer.from = buffer.stack_end.wrapping_sub(SAVED_SP) & !(ALIGNMENT - 1);
    kernel::repeat((MAX_SAVED / ALIGNMENT) as usize, || {
        let context = buffer.from;
        buffer.from = context.wrapping_sub(ALIGNMENT);
        let start: u64 = field!(memory.0.0, task_signal_stack);
        let size: u64 = field!(memory.0.0, task_signal_stack_size);
        if memory.word(context + STACK_START) != start || memory.word(context + STACK_SIZE) != size
        {
            return true;
        }
        buffer.head.user.second_stack = memory.word(context + SAVED_SP);
        false
    });
}
