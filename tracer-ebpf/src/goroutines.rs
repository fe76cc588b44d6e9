//! Finds the goroutine of a thread of a Go program, with no probe in the runtime.
//!
//! Nothing is known of the program beforehand. A goroutine is recognised by its pointers: `g.m`
//! leads to its thread, whose `m.g0` leads back to that thread.

use tracer_common::seen_task::SeenTask;

use crate::kernel::{self, Task, UserMemory, X86, field};
use crate::storage::{MAX_VAIN_SEARCHES, Thread};

/// Offsets in `runtime.g`.
pub const STACK_LOW: u64 = 0;
pub const STACK_HIGH: u64 = 8;
pub const THREAD: u64 = 48;
pub const SAVED_SP: u64 = 56;
/// The id is here or, in Go 1.23 and 1.24, one word further. The status is in the word before it.
const ID: u8 = 152;
/// The offset of `m.curg`. Go 1.25 dropped a word from `gobuf`, which moved it down by 8 bytes.
pub const CURRENT_GOROUTINE: u64 = 192;
const SIGNAL_STACK_SIZE: u64 = 32 << 10;
/// C code's own thread-local variables can lie between the thread pointer and Go's.
const MAX_LOCAL_WORDS: usize = 512;

/// Go gives each thread a signal stack of one size, so other programs are spared any read.
#[inline(always)]
pub fn may_be_go(task: Task) -> bool {
    let size: u64 = field!(task.0, task_signal_stack_size);
    size == SIGNAL_STACK_SIZE
}

/// Returns the goroutine for which the current thread makes a system call. `scratch` must be in a map.
#[inline(never)]
pub fn of_caller(thread: &Thread, scratch: &mut [u64; 2]) -> SeenTask {
    let memory = UserMemory::<false>(Task::current());
    let (in_register, sp) = memory.0.goroutine_and_stack_pointer();
    let searches = thread.vain_searches.get() < MAX_VAIN_SEARCHES;
    let running = running(memory, (in_register, sp), searches, scratch);
    if running == 0 {
        thread.vain_searches.set(MAX_VAIN_SEARCHES.min(thread.vain_searches.get() + 1));
        return SeenTask::NONE;
    }
    thread.vain_searches.set(0);
    id(memory, current(memory, memory.word(running + THREAD)).0)
}

/// Returns the goroutine that the thread runs, which may be that of its system stack or of its signal
/// stack, or 0. It is taken from Go's register, or else, if `searches`, from thread-local storage.
#[inline(always)]
pub fn running<const OTHER: bool>(
    memory: UserMemory<OTHER>,
    (in_register, sp): (u64, u64),
    searches: bool,
    scratch: &mut [u64; 2],
) -> u64 {
    // C code may have any value in the register, even a pointer to another thread's goroutine.
    if is_goroutine(memory, in_register) && has_stack(memory, in_register, sp) {
        return in_register;
    }
    // The variables lie below the thread pointer on x86-64, and two words above it on arm64.
    let step: i64 = if X86 { -8 } else { 8 };
    *scratch = [memory.0.thread_pointer() + if X86 { 0 } else { 8 }, 0];
    let words = if searches && memory.0.thread_pointer() != 0 { MAX_LOCAL_WORDS } else { 0 };
    kernel::repeat(words, || {
        let [address, found] = scratch;
        *address = address.wrapping_add_signed(step);
        let candidate = memory.word(*address);
        let is_found = is_goroutine(memory, candidate);
        if is_found {
            *found = candidate;
        }
        !is_found
    });
    // Without cgo, arm64 has no thread-local copy. Then only the vdso is not Go, and it leaves the
    // register alone.
    match kernel::read_opaque(&scratch[1]) {
        0 if !X86 && is_goroutine(memory, in_register) => in_register,
        found => found,
    }
}

/// Returns the program's goroutine that `thread`, a `runtime.m`, has, or 0. With it comes how far
/// what follows a `gobuf` has moved down.
#[inline(always)]
pub fn current<const OTHER: bool>(memory: UserMemory<OTHER>, thread: u64) -> (u64, u64) {
    let belongs = |it: u64| is_pointer(it) && memory.word(it + THREAD) == thread;
    let current = memory.word(thread + CURRENT_GOROUTINE);
    if belongs(current) {
        return (current, 0);
    }
    let current = memory.word(thread + CURRENT_GOROUTINE - 8);
    (if belongs(current) { current } else { 0 }, 8)
}

/// Returns the id of a thread's current goroutine.
#[inline(never)]
pub fn id<const OTHER: bool>(memory: UserMemory<OTHER>, goroutine: u64) -> SeenTask {
    /// The collector adds this bit to a status while it scans the stack.
    const SCANNED: u64 = 0x1000;
    const IN_SYSCALL: u64 = 3;
    const EMPTY_STACK: u64 = 32;
    let mut words = [0; 3];
    if goroutine == 0 || !memory.fill_words(&mut words, goroutine + u64::from(ID) - 8) {
        return SeenTask::NONE;
    }
    let (status, seen) = match words {
        [status @ 1..0x2000, id, _] => (status, SeenTask::goroutine(id, ID)),
        // What precedes the status is a pointer.
        [_, status, id] => (status, SeenTask::goroutine(id, ID + 8)),
    };
    // A thread that C created keeps its goroutine between callbacks. That is then dead (6 or 11), or
    // in a system call with nothing on its stack.
    let is_live = match status & !SCANNED {
        IN_SYSCALL => {
            let top = memory.word(goroutine + STACK_HIGH);
            top.wrapping_sub(memory.word(goroutine + SAVED_SP)) > EMPTY_STACK
        }
        status => matches!(status, 1..=5 | 7..=9),
    };
    if is_live { seen } else { SeenTask::NONE }
}

/// A read that faults is slow, so what cannot be a pointer is not tried.
#[inline(always)]
pub fn is_pointer(word: u64) -> bool {
    word >> 16 != 0 && word & 0xffff_0000_0000_0007 == 0
}

#[inline(never)]
fn is_goroutine<const OTHER: bool>(memory: UserMemory<OTHER>, candidate: u64) -> bool {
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
