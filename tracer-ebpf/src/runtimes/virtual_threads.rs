//! Finds the virtual thread that a JVM's thread carries, with no probe.
//!
//! A collector may be moving objects meanwhile. So one counts only if it names this thread as its
//! carrier, which no other object does.

use tracer_common::runtimes::hotspot::{Carriers, KIND, Layout, references};
use tracer_common::seen_task::SeenTask;

use crate::goroutines::is_pointer;
use crate::kernel::{self, StackBuffer, Task, UserMemory, X86};
use crate::stacks::SP;
use crate::storage::{MAX_VAIN_SEARCHES, Thread};

/// The size of glibc's `struct pthread`, in words.
const MAX_DESCRIPTOR_WORDS: usize = 296;

/// Notes the virtual thread of a stack. The thread's first stack also finds its `JavaThread`.
#[inline(never)]
pub fn note<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Carriers,
) {
    let Some(thread) = Thread::of(memory.0).filter(|_| layout.vtable != 0) else { return };
    if !is_own(memory, layout, thread.java_thread.get(), buffer.head.user.registers[SP]) {
        thread.java_thread.set(0);
        if thread.vain_searches.get() >= MAX_VAIN_SEARCHES {
            return;
        }
        thread.vain_searches.set(thread.vain_searches.get() + 1);
        // The C library keeps it as a thread-specific value, above the thread pointer on x86-64 and
        // below it on arm64.
        buffer.from = memory.0.thread_pointer();
        kernel::repeat(MAX_DESCRIPTOR_WORDS, || {
            buffer.from = buffer.from.wrapping_add_signed(if X86 { 8 } else { -8 });
            let candidate = memory.word(buffer.from);
            let is_found = is_own(memory, layout, candidate, buffer.head.user.registers[SP]);
            if is_found {
                thread.java_thread.set(candidate);
                thread.vain_searches.set(0);
            }
            !is_found
        });
    }
    buffer.head.user.task = mounted(memory, layout, thread.java_thread.get());
}

/// Returns the virtual thread for which the current thread makes a system call.
#[inline(never)]
pub fn of_caller(thread: &Thread) -> SeenTask {
    let memory = UserMemory::<false>(Task::current());
    let (java_thread, (_, sp)) = (thread.java_thread.get(), memory.0.goroutine_and_stack_pointer());
    let settings = kernel::runtime_settings(memory.0).filter(|settings| settings.kind == KIND);
    match settings.map(kernel::runtime_layout::<Layout>) {
        Some(Layout { carriers, .. }) if is_own(memory, carriers, java_thread, sp) => {
            mounted(memory, carriers, java_thread)
        }
        // The thread has called exec, or has left the JVM.
        _ => {
            thread.java_thread.set(0);
            SeenTask::NONE
        }
    }
}

/// Returns whether `candidate` is the `JavaThread` on whose stack `sp` lies.
#[inline(never)]
fn is_own<const OTHER: bool>(
    memory: UserMemory<OTHER>,
    layout: &Carriers,
    candidate: u64,
    sp: u64,
) -> bool {
    is_pointer(candidate)
        && memory.word(candidate) == layout.vtable
        && memory.word(candidate.wrapping_add(layout.stack_base)).wrapping_sub(sp)
            < memory.word(candidate.wrapping_add(layout.stack_size))
}

#[inline(never)]
fn mounted<const OTHER: bool>(
    memory: UserMemory<OTHER>,
    layout: &Carriers,
    java_thread: u64,
) -> SeenTask {
    if java_thread == 0 {
        return SeenTask::NONE;
    }
    let object =
        |handle| address(layout, memory.word(memory.word(java_thread.wrapping_add(handle))));
    let (own, mounted) = (object(layout.own), object(layout.mounted));
    if own == mounted || own == 0 {
        return SeenTask::NONE;
    }
    // The id is read first, so that the check also shows that the object had not moved by then.
    let id = memory.word(mounted.wrapping_add(layout.id));
    let carrier = memory.word(mounted.wrapping_add(layout.carrier));
    let carrier = match layout.references {
        references::COMPRESSED => {
            layout.base.wrapping_add(u64::from(carrier as u32) << (layout.shift % 32))
        }
        _ => address(layout, carrier),
    };
    if carrier == own { SeenTask::virtual_thread(id) } else { SeenTask::NONE }
}

/// Returns the address in a reference of 64 bits.
#[inline(always)]
fn address(layout: &Carriers, reference: u64) -> u64 {
    if layout.references != references::COLORED {
        return reference;
    }
    // On x86-64 one of the bits 12 to 15 is set, and the address begins just above it.
    let above = |bit: u64| u64::from(reference & ((2 << bit) - (1 << 12)) == 0);
    reference >> if X86 { 13 + above(12) + above(13) + above(14) } else { 16 }
}
