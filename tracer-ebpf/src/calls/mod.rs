//! Entries into probed functions, exits from them, and static probes.
//!
//! This program can be preempted, though not moved to another CPU. So all that it writes to belongs
//! to the thread.

pub mod alerts;
mod arguments;
pub mod clocks;
mod frames;
pub mod outbox;
pub mod remapping;
pub mod scan;

use tracer_common::probes::{Cookie, Hits, pairing};
use tracer_common::records::{Call, class, kind};

use crate::kernel::{self, CallBuffer, Registers, Task, X86, setting};
use crate::ring;
use crate::thread::Thread;

/// What is kept for each thread that has hit a probe. It begins as zeros.
#[repr(C)]
pub struct Caller {
    counted: clocks::Counted,
    frames: frames::Frames,
    registers: arguments::Saved,
    progress: scan::Progress,
    outbox: outbox::Outbox,
}

#[inline(always)]
pub fn hit(registers: Registers) {
    let (true, Some(cookie)) = (ring::recording(), registers.cookie()) else { return };
    let Some(hits) = kernel::hits(cookie.function) else { return };
    let thread = Thread::of(Task::current());
    if thread.is_some_and(Thread::is_recorder) {
        return;
    }
    let enters = cookie.roles & Call::ENTRY != 0;
    if enters {
        kernel::increment(&hits.entries);
    }
    let Some(thread) = thread.filter(|thread| thread.in_scope.get()) else {
        // One that has just moved with its leader may be in the scope, and cannot be named yet.
        let is_in_doubt = thread.is_some_and(|thread| thread.has_moved(Task::current()));
        return kernel::increment(if is_in_doubt { &hits.skipped } else { &hits.outside });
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

/// The cookie has one role.
#[inline(never)]
fn report(registers: Registers, thread: &Thread, hits: &Hits, cookie: &Cookie) {
    let (cookie, role) = (*cookie, cookie.roles);
    // A return probe runs once `ret` has popped the return address.
    let popped = X86 && cookie.uretprobe != 0 && role != Call::ENTRY;
    let sp = registers.stack_pointer().wrapping_sub(8 * u64::from(popped));
    let Some(caller) = kernel::caller(Task::current(), true) else {
        kernel::increment(&hits.skipped);
        return outbox::note_loss(thread, cookie.pairing, sp);
    };
    let record = caller.outbox.draft();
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
        _pad: 0,
    };
    // The clocks are read last on the way in and first on the way out, so that little of this
    // program's time is the call's.
    if role != Call::ENTRY {
        clocks::read(thread, &caller.counted, record);
    }
    if role == Call::ENTRY || cookie.pairing == pairing::ID {
        arguments::read(registers, cookie.arguments, &mut caller.registers, record);
    }
    let regular = cookie.pairing != pairing::STACK
        || caller.frames.follow(registers, cookie.uretprobe != 0, &mut record.call);
    if !place(registers, cookie, record) {
        kernel::increment(&hits.skipped);
        return outbox::note_loss(thread, cookie.pairing, sp);
    }
    if role == Call::ENTRY {
        clocks::read(thread, &caller.counted, record);
    }
    caller.progress.note(&record.call, &caller.frames);
    if setting!(probes.min_duration) == 0 {
        outbox::send(thread, record);
    } else {
        caller.outbox.send_unless_short(thread, hits, regular);
    }
}

/// Fills in what a record is paired by, if that is not the stack pointer. False if it is unreadable.
#[inline(always)]
fn place(registers: Registers, cookie: Cookie, record: &mut CallBuffer) -> bool {
    /// Of `stack.hi` in `runtime.g`, which the compiler and cgo rely on.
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
