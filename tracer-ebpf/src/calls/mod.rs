//! The eBPF program for uprobes: entries into probed functions, exits from them, and static probes.
//!
//! `hit` builds a record from the registers, with help from `arguments`, `texts`, `clocks` and
//! `frames`, and `sender` sends it. `scan` reports calls that have been open for a long time. `alerts` and
//! `remapping` help the recorder to keep its breakpoints in place and harmless. `in_kernel` builds the
//! same records for system calls and kernel functions. The recorder pairs entries with exits.
//!
//! This program can be preempted, though not moved to another CPU. Per-CPU buffers would therefore
//! not be safe, and its buffers are in the thread's own storage.

pub mod alerts;
mod arguments;
pub mod clocks;
mod frames;
pub mod in_kernel;
pub mod remapping;
pub mod scan;
pub mod sender;
mod texts;

use tracer_common::probes::{Cookie, Hits, pairing};
use tracer_common::records::{Call, class, kind};

use crate::kernel::{self, Registers, Task, X86, setting};
use crate::ring;
use crate::storage::{CallBuffer, Thread};

/// Counts a hit of a uprobe, and records it if the thread is in the scope.
#[inline(always)]
pub fn hit(registers: Registers, cookie: Cookie) {
    let (true, Some(hits)) = (ring::recording(), kernel::hits(cookie.function)) else { return };
    let thread = Thread::of(Task::current());
    if thread.is_some_and(Thread::is_recorder) {
        return;
    }
    let enters = cookie.roles & Call::ENTRY != 0;
    if enters {
        kernel::increment(&hits.entries);
    }
    let Some(thread) = thread.filter(|thread| thread.in_scope.get()) else {
        // A thread that has just changed cgroup with its leader may be in the scope, but has not
        // been described yet, so its record counts as skipped.
        let scope_is_unknown = thread.is_some_and(|thread| thread.has_moved(Task::current()));
        return kernel::increment(if scope_is_unknown { &hits.skipped } else { &hits.outside });
    };
    kernel::increment(&hits.inside);
    if !ring::wants(class::CALLS) {
        return;
    }
    if enters {
        report(registers, thread, hits, &Cookie { roles: Call::ENTRY, ..cookie });
    }
    let exit = cookie.roles & !Call::ENTRY;
    if exit != 0 && (!X86 || cookie.leaves(registers.x86_flags())) {
        report(registers, thread, hits, &Cookie { roles: exit, ..cookie });
    }
}

/// Builds and sends one record. The cookie must have exactly one role.
#[inline(never)]
fn report(registers: Registers, thread: &Thread, hits: &Hits, cookie: &Cookie) {
    let (cookie, role) = (*cookie, cookie.roles);
    // A return probe runs once `ret` has popped the return address.
    let popped = X86 && cookie.uretprobe != 0 && role != Call::ENTRY;
    let sp = registers.stack_pointer().wrapping_sub(8 * u64::from(popped));
    let Some(caller) = kernel::caller(Task::current(), true) else {
        kernel::increment(&hits.skipped);
        return sender::note_loss(thread, cookie.pairing, sp);
    };
    let record = caller.sender.draft();
    record.call = Call {
        ts: 0,
        kind: kind::CALL,
        role,
        function: cookie.function,
        key: thread.key,
        position: sp,
        value: if role == Call::ENTRY { 0 } else { registers.return_value() },
        goroutine: registers.instruction_pointer(),
        goid: if cookie.pairing == pairing::THREAD { sp } else { 0 },
        off_cpu: 0,
        unseen_switches: 0,
        uncounted_switches: 0,
        losses: 0,
        pairing: cookie.pairing,
        arguments: 0,
        flags: 0,
        text_words: 0,
    };
    // The clocks are read last at an entry and first at an exit, so that little of this program's
    // own time is charged to the call.
    if role != Call::ENTRY {
        clocks::read(thread, &caller.counted, record);
    }
    if role == Call::ENTRY || cookie.pairing == pairing::ID {
        arguments::read(registers, cookie.arguments, &mut caller.registers, record);
    }
    if role == Call::ENTRY && setting!(probes.texts) != 0 {
        texts::read(cookie.arguments, record);
    }
    let regular = cookie.pairing != pairing::STACK
        || caller.frames.follow(registers, cookie.uretprobe != 0, &mut record.call);
    if !place(registers, cookie, record) {
        kernel::increment(&hits.skipped);
        return sender::note_loss(thread, cookie.pairing, sp);
    }
    if role == Call::ENTRY {
        clocks::read(thread, &caller.counted, record);
    }
    caller.progress.note(&record.call, &caller.frames);
    if setting!(probes.min_duration) == 0 {
        sender::send(thread, record);
    } else {
        caller.sender.send_unless_short(thread, hits, regular);
    }
}

/// Fills in the value that pairs the record with its entry or exit, where that is not the stack
/// pointer. Returns false if the value cannot be read.
#[inline(always)]
fn place(registers: Registers, cookie: Cookie, record: &mut CallBuffer) -> bool {
    /// The offset of `stack.hi` in `runtime.g`. It is stable, because Go's compiler and cgo rely on
    /// it.
    const STACK_TOP: u64 = 8;
    match cookie.pairing {
        pairing::GOROUTINE => {
            let (call, g) = (&mut record.call, registers.goroutine());
            let Some(top) = kernel::read_user_word(g.wrapping_add(STACK_TOP)) else { return false };
            (call.goroutine, call.position) = (g, call.position.wrapping_sub(top));
            let offset = kernel::arguments(cookie.arguments).map_or(0, |row| row.goid_offset);
            if offset != 0 {
                call.goid = kernel::read_user_word(g.wrapping_add(offset.into())).unwrap_or(0);
            }
        }
        pairing::ID if record.call.arguments == 0 => return false,
        pairing::ID => record.call.position = record.arguments()[0],
        pairing::STACK => {}
        _ => record.call.position = 0,
    }
    true
}
