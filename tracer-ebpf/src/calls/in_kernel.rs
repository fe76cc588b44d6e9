//! The entries and exits of probed system calls and kernel functions.
//!
//! A system call's entry stays in its thread's storage, so a short call costs no record. A kernel
//! function may run under any lock, where creating storage can deadlock. So its records are built in
//! a buffer of the CPU's, and the recorder leaves out the short calls.

use tracer_common::events::{MAX_KERNEL_ARGUMENTS, MAX_SYSCALLS};
use tracer_common::probes::pairing;
use tracer_common::records::{Call, class, kind};

use super::{clocks, sender, texts};
use crate::kernel::{
    self, Function, Iteration, KernelCall, Object, SharedWord, Task, X86, at_most, read_opaque,
    setting,
};
use crate::ring;
use crate::storage::Thread;

/// Where the arguments are in `pt_regs` on x86-64, for 64-bit programs and for 32-bit ones.
const X86_ARGUMENTS: [[u32; 2]; MAX_KERNEL_ARGUMENTS] =
    [[112, 40], [104, 88], [96, 96], [56, 104], [72, 112], [64, 32]];

#[inline(always)]
fn recorded(task: Task) -> Option<&'static Thread> {
    let is_wanted = |it: &&Thread| it.in_scope.get() && !it.is_recorder();
    Thread::of(task).filter(is_wanted).filter(|_| ring::wants(class::CALLS))
}

/// Returns the function id of the task's system call, if that is probed.
#[inline(always)]
fn probed(task: Task, number: u32) -> Option<u16> {
    if number as usize >= MAX_SYSCALLS {
        return None;
    }
    let index = number as usize + if task.is_compat() { MAX_SYSCALLS } else { 0 };
    setting!(events.syscalls[at_most::<{ 2 * MAX_SYSCALLS - 1 }>(index)]).checked_sub(1)
}

#[inline(always)]
pub fn syscall_entered(saved: Object, number: u32) {
    let task = Task::current();
    let Some(function) = probed(task, number) else { return };
    let Some(thread) = recorded(task) else { return };
    let Some(call) = kernel::syscall_of(task, true) else { return skip(thread) };
    begin(call, thread, pairing::SYSCALL, Call::ENTRY, function);
    let is_compat = task.is_compat();
    // The loop is unrolled, because the verifier accepts only constant offsets into the registers.
    macro_rules! copy {
        ($($index:literal)*) => {$(
            let [wide, narrow] = if X86 { X86_ARGUMENTS[$index] } else { [8 * $index; 2] };
            let (wide, narrow) = (saved.get::<u64>(wide), saved.get::<u32>(narrow));
            call.record.arguments()[$index] = if is_compat { narrow.into() } else { wide };
        )*};
    }
    copy!(0 1 2 3 4 5);
    call.record.call.arguments = setting!(events.arguments) as u8;
    call.lacks_text = (!texts::read_in_kernel(&mut call.record)).into();
    read_clocks(call, thread, setting!(counters) != 0);
    call.record.call.position = call.record.call.ts;
    let is_held = setting!(events.min_duration) != 0;
    if !is_held {
        sender::send(thread, &mut call.record);
    }
    kernel::barrier();
    call.state.write(if is_held { KernelCall::HELD } else { KernelCall::SENT });
}

/// The number in the registers cannot be trusted here: an exec or a return from a signal replaces it.
#[inline(always)]
pub fn syscall_left(saved: Object, result: u64) {
    let task = Task::current();
    let open = kernel::syscall_of(task, false).filter(|it| it.state.read() != KernelCall::IDLE);
    let Some(call) = open else { return left_unseen(task, saved) };
    let is_held = call.state.read() == KernelCall::HELD;
    call.state.write(KernelCall::IDLE);
    kernel::barrier();
    let Some(thread) = recorded(task) else { return };
    if is_held {
        if kernel::now().wrapping_sub(call.record.call.ts) < setting!(events.min_duration) {
            return kernel::event_counts().map_or((), |it| kernel::increment(&it.filtered_calls));
        }
        sender::send(thread, &mut call.record);
    }
    let head = &mut call.record.call;
    (head.role, head.value, head.flags, head.text_words) = (Call::RETURN, result, 0, 0);
    read_clocks(call, thread, false);
    // A string that the program had never touched is in memory now that the kernel has read it.
    if call.lacks_text != 0 {
        texts::read_in_kernel(&mut call.record);
    }
    sender::send(thread, &mut call.record);
}

/// Reports the exit of a system call that began before its thread was recorded.
#[inline(always)]
fn left_unseen(task: Task, saved: Object) {
    let Some(function) = probed(task, saved.get(setting!(layout.regs_syscall))) else { return };
    let Some(thread) = recorded(task) else { return };
    let Some(call) = kernel::syscall_of(task, true) else { return };
    begin(call, thread, pairing::SYSCALL, Call::RETURN, function);
    call.record.call.ts = kernel::now();
    sender::send(thread, &mut call.record);
}

/// Copies the held entry of a system call that has already lasted long enough, since it may never
/// return. Returns false if the iterator must repeat this step.
#[inline(always)]
pub fn scan(step: Iteration) -> bool {
    let Some(call) = kernel::syscall_of(step.task, false) else { return true };
    let is_held = || call.state.read() == KernelCall::HELD;
    let since = read_opaque(&call.record.call.ts);
    if !is_held() || kernel::now().wrapping_sub(since) < setting!(events.min_duration) {
        return true;
    }
    step.write(call.record.bytes());
    is_held() && read_opaque(&call.record.call.ts) == since
}

#[inline(always)]
pub fn function_hit(function: Function, role: u8) {
    let Some(thread) = recorded(Task::current()) else { return };
    let Some(call) = kernel::take_function_buffer() else { return skip(thread) };
    begin(call, thread, pairing::KERNEL, role, function.id());
    // The context is on the kernel's stack, at the same place at the entry and at the exit.
    call.record.call.position = function.0.address();
    if role == Call::ENTRY {
        for index in 0..MAX_KERNEL_ARGUMENTS {
            if index >= setting!(events.arguments) as usize
                || !function.read_argument(index, &mut call.record.arguments()[index])
            {
                break;
            }
            call.record.call.arguments = index as u8 + 1;
        }
        texts::read_in_kernel(&mut call.record);
    } else {
        function.read_result(&mut call.record.call.value);
    }
    read_clocks(call, thread, false);
    sender::send(thread, &mut call.record);
    kernel::barrier();
    call.state.write(0);
}

#[inline(always)]
fn begin(call: &mut KernelCall, thread: &Thread, pairing: u8, role: u8, function: u16) {
    let head = &mut call.record.call;
    (head.kind, head.role, head.function, head.key) = (kind::CALL, role, function, thread.key);
    (head.position, head.pairing) = (0, pairing);
    (head.arguments, head.flags, head.text_words) = (0, 0, 0);
}

/// With `may_create`, a thread that has no totals of its counters gets them.
#[inline(always)]
fn read_clocks(call: &mut KernelCall, thread: &Thread, may_create: bool) {
    if setting!(counters) != 0
        && let Some(caller) = kernel::caller(Task::current(), may_create)
    {
        return clocks::read(thread, &caller.counted, &mut call.record);
    }
    clocks::read(thread, &call.uncounted, &mut call.record);
    call.record.call.flags |= Call::UNCOUNTED;
}

#[inline(always)]
fn skip(thread: &Thread) {
    if let Some(counts) = kernel::event_counts() {
        kernel::increment(&counts.skipped_calls);
    }
    sender::note_loss(thread, pairing::KERNEL, 0);
}
