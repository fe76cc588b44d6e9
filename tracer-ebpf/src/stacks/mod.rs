//! Copies what is needed to unwind a thread's user stack.
//!
//! [`plan`] decides which memory that is. Usually it is just the stack above the stack pointer, but
//! the callers of a `signal` handler or of `go`'s runtime are on a second stack. `uprobe` corrects
//! the address of an instruction that the kernel is stepping. [`copy`] then fills the buffer.
//! Nothing here knows why the stack is wanted, or unwinds it.

mod go;
mod signal;
mod uprobe;

use tracer_common::stacks::{MAX_SAMPLE_STACK, MAX_TITLE, UserState};

use crate::kernel::{self, PAGE, StackBuffer, UserMemory, X86, field, follow, setting};
use crate::{goroutines, runtimes};

/// The DWARF numbers of the stack pointer and the frame pointer.
pub const SP: usize = if X86 { 7 } else { 31 };
pub const FP: usize = if X86 { 6 } else { 29 };
/// If the end of a stack seems to be further away than this, the thread is on another stack.
const MAX_DEPTH: u64 = 16 << 20;
/// The outermost frames can reach this far past the stack's end.
const SLACK: u64 = 64;

/// Returns where a stack ends. The main thread's ends at `start_stack`, and another thread's below
/// its thread-local storage.
#[inline(always)]
pub fn stack_end<const OTHER: bool>(memory: UserMemory<OTHER>, sp: u64) -> u64 {
    let to_main = memory.0.start_stack().wrapping_sub(sp);
    let to_local = memory.0.thread_pointer().wrapping_sub(sp);
    sp.wrapping_add(to_main.min(to_local).min(MAX_DEPTH) + SLACK)
}

/// Reads the registers, and plans a copy of at most `max_stack` bytes of the stack and some of a
/// second one. Returns whether perf's own copy would lack something.
#[inline(never)]
pub fn plan<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    max_stack: u64,
) -> bool {
    memory.0.copy_registers(&mut buffer.head.user);
    buffer.stack_end = stack_end(memory, buffer.head.user.registers[SP]);
    let is_in_probe = uprobe::correct(&mut buffer.head.user, memory);
    let signal_stack: u64 = field!(memory.0.0, task_signal_stack);
    if signal_stack != 0 && buffer.head.user.flags & UserState::NARROW == 0 {
        let is_in_handler = signal::is_in_handler(buffer, memory);
        if is_in_handler {
            signal::find_interrupted(buffer, memory);
            buffer.second_end = stack_end(memory, buffer.head.user.second_stack);
        }
        if goroutines::may_be_go(memory.0) {
            go::plan(buffer, memory, is_in_handler);
        }
    }

    let user = &mut buffer.head.user;
    let depth = buffer.stack_end.wrapping_sub(user.registers[SP]);
    // A large buffer that was never used leaves pages of a stack absent. If the stack's end is known,
    // what lies above them is worth copying.
    buffer.skips_holes = depth < MAX_DEPTH && setting!(read_kernel) != 0;
    if depth > max_stack {
        // A frame with a large buffer can reach past the copy. Its callers are near the stack's end.
        if user.second_stack == 0 && depth < MAX_DEPTH {
            buffer.second_end = buffer.stack_end;
            user.second_stack = buffer.stack_end - (depth - max_stack).min(max_stack / 4);
            user.second_stack &= !7;
        }
        buffer.stack_end = user.registers[SP] + max_stack;
    }
    buffer.second_end = buffer.second_end.min(user.second_stack + max_stack / 2);
    is_in_probe || user.second_stack != 0 || user.task.number() != 0
}

/// Returns whether the planned stack has a page that is absent. perf's copy would end there.
#[inline(always)]
pub fn has_hole(buffer: &mut StackBuffer, memory: UserMemory<false>) -> bool {
    buffer.from = buffer.head.user.registers[SP];
    if buffer.skips_holes {
        kernel::repeat(MAX_SAMPLE_STACK / PAGE + 1, || {
            if buffer.from + SLACK >= buffer.stack_end || !memory.read(&mut [0], buffer.from) {
                return false;
            }
            buffer.from = (buffer.from | (PAGE as u64 - 1)) + 1;
            true
        });
    }
    buffer.skips_holes && kernel::read_opaque(&buffer.from) + SLACK < buffer.stack_end
}

/// Appends the data of the process's runtime, and the stacks that [`plan`] chose.
#[inline(always)]
pub fn copy<const OTHER: bool>(buffer: &mut StackBuffer, memory: UserMemory<OTHER>) {
    runtimes::copy(buffer, memory);
    if buffer.head.user.second_stack != 0 {
        buffer.aim(buffer.head.user.second_stack, buffer.second_end);
        buffer.head.second_len = copy_range(buffer, memory);
    }
    buffer.aim(buffer.head.user.registers[SP], buffer.stack_end);
    buffer.head.stack_len = copy_range(buffer, memory);
}

/// Appends the title without regard to `arg_end`, since a title that is longer than the original
/// arguments continues past their end. `ps` reads it the same way.
#[inline(always)]
pub fn copy_title<const OTHER: bool>(buffer: &mut StackBuffer, memory: UserMemory<OTHER>) {
    if setting!(argv) != 0 {
        buffer.from = field!(follow!(memory.0.0, task_mm), mm_arg_start);
        (buffer.until, buffer.skips_holes) = (buffer.from + MAX_TITLE as u64, false);
        buffer.head.title_len = copy_range(buffer, memory);
    }
}

/// The verifier of Linux 6.1 runs out of steps on this loop if it is unrolled.
#[inline(never)]
fn copy_range<const OTHER: bool>(buffer: &mut StackBuffer, memory: UserMemory<OTHER>) -> u32 {
    let before = buffer.len;
    kernel::repeat(MAX_SAMPLE_STACK / PAGE + 1, || buffer.copy_page(memory));
    (kernel::read_opaque(&buffer.len) - before) as u32
}
