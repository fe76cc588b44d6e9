//! Finds both stacks of a thread of a Go program: its goroutine's, and the system stack on which
//! the runtime and C code run.
//!
//! Nothing is known of the program beforehand. A goroutine is recognised by its pointers: `g.m`
//! leads to its thread, whose `m.g0` leads back to that thread.

use super::{FP, SP};
use crate::kernel::{self, StackBuffer, UserMemory, X86, field};

/// Offsets in `runtime.g`.
const STACK_LOW: u64 = 0;
const STACK_HIGH: u64 = 8;
const THREAD: u64 = 48;
const SAVED_SP: u64 = 56;
const SAVED_IP: u64 = 64;
/// Go 1.25 dropped a word from `gobuf`. That moved `g.sched.lr` and `m.curg` down by 8 bytes.
const SAVED_LR: u64 = 96;
const CURRENT_GOROUTINE: u64 = 192;
/// Go code keeps the goroutine in `r14` or `x28`.
const G: usize = if X86 { 14 } else { 28 };
const SIGNAL_STACK_SIZE: u64 = 32 << 10;
/// C code's own thread-local variables can lie between the thread pointer and Go's.
const MAX_LOCAL_WORDS: usize = 512;
/// An idle system stack holds less than this. With C's frames on it, it holds more.
const MIN_CALLBACK_BYTES: u64 = 192;
/// The vdso's frames number fewer than this.
const MAX_LINKS: usize = 6;

/// Plans the copies of both stacks, if this is a thread of a Go program.
#[inline(never)]
pub fn plan<const OTHER: bool>(buffer: &mut StackBuffer, memory: UserMemory<OTHER>) {
    // Go gives each thread a signal stack of this size, so other programs are spared any read.
    let size: u64 = field!(memory.0.0, task_signal_stack_size);
    let running = if size == SIGNAL_STACK_SIZE { running_goroutine(buffer, memory) } else { 0 };
    if running == 0 {
        return;
    }
    let thread = memory.word(running + THREAD);
    let system = memory.word(thread);
    let mut moved = 0;
    let mut current = memory.word(thread + CURRENT_GOROUTINE);
    if current == 0 || memory.word(current + THREAD) != thread {
        moved = 8;
        current = memory.word(thread + CURRENT_GOROUTINE - moved);
    }
    let user = &mut buffer.head.user;
    let sp = user.registers[SP];
    let system_top = memory.word(system + STACK_HIGH);
    // Without cgo, the thread-local storage is inside `m`, and says nothing of where the stack ends.
    if memory.0.thread_pointer().wrapping_sub(thread) < CURRENT_GOROUTINE && system_top > sp {
        buffer.stack_end = system_top + MIN_CALLBACK_BYTES;
    }
    if current == 0 || memory.word(current + THREAD) != thread {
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

/// Returns the goroutine that the thread runs, which may be the system stack's own, or 0.
#[inline(always)]
fn running_goroutine<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
) -> u64 {
    let in_register = buffer.head.user.registers[G];
    // C code may have any value in the register, even a pointer to another thread's goroutine.
    if is_goroutine(memory, in_register)
        && has_stack(memory, in_register, buffer.head.user.registers[SP])
    {
        return in_register;
    }
    // The variables lie below the thread pointer on x86-64, and two words above it on arm64.
    let step: i64 = if X86 { -8 } else { 8 };
    buffer.from = memory.0.thread_pointer() + if X86 { 0 } else { 8 };
    buffer.until = 0;
    kernel::repeat(if memory.0.thread_pointer() == 0 { 0 } else { MAX_LOCAL_WORDS }, || {
        buffer.from = buffer.from.wrapping_add_signed(step);
        let candidate = memory.word(buffer.from);
        let is_found = is_goroutine(memory, candidate);
        if is_found {
            buffer.until = candidate;
        }
        !is_found
    });
    // Without cgo, arm64 has no thread-local copy. Then only the vdso is not Go, and it leaves the
    // register alone.
    match kernel::read_opaque(&buffer.until) {
        0 if !X86 && is_goroutine(memory, in_register) => in_register,
        found => found,
    }
}

#[inline(never)]
fn is_goroutine<const OTHER: bool>(memory: UserMemory<OTHER>, candidate: u64) -> bool {
    // A read that faults is slow, so what cannot be a pointer is not tried.
    let is_pointer = |it: u64| it >> 16 != 0 && it & 0xffff_0000_0000_0007 == 0;
    if !is_pointer(candidate) {
        return false;
    }
    let thread = memory.word(candidate + THREAD);
    if !is_pointer(thread) {
        return false;
    }
    let system = memory.word(thread);
    is_pointer(system) && memory.word(system + THREAD) == thread
}

#[inline(always)]
fn has_stack<const OTHER: bool>(memory: UserMemory<OTHER>, goroutine: u64, sp: u64) -> bool {
    memory.word(goroutine + STACK_LOW) <= sp && sp < memory.word(goroutine + STACK_HIGH)
}
