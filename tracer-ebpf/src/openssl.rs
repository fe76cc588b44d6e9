//! The eBPF program for the probes in OpenSSL: it copies the plaintext of each read and write.
//!
//! An entry only notes its arguments, and the return sends the records. The recorder works out which
//! socket they belong to. This program can be preempted, so its buffer is in the thread's storage.

use tracer_common::openssl::{PIECE, SslCall, operation};
use tracer_common::probes::Cookie;
use tracer_common::records::{Call, class, kind};
use tracer_common::sockets::{CHUNK, MAX_COPIED, TAIL};

use crate::kernel::{self, Bytes, Registers, Task, at_most, read_opaque};
use crate::ring;
use crate::storage::{MAX_SSL_CALLS, OpenSslCall, SslThread, Thread};

/// What a byte beyond a call's first [`CHUNK`] costs of the budget, in nanoseconds, and how far the
/// budget may be overdrawn. A thread so copies 4 MB of them a second.
const PRICE: u64 = 256;
const CREDIT: u64 = 128_000_000;

#[inline(never)]
pub fn hit(registers: Registers, cookie: &Cookie) {
    let Some(hits) = kernel::hits(cookie.function) else { return };
    let enters = cookie.roles & Call::ENTRY != 0;
    if enters {
        kernel::increment(&hits.entries);
    }
    let task = Task::current();
    let Some(thread) = Thread::of(task).filter(|thread| thread.in_scope.get()) else {
        return kernel::increment(&hits.outside);
    };
    kernel::increment(&hits.inside);
    if !ring::wants(class::REQUESTS) {
        return;
    }
    let Some(state) = kernel::ssl_thread(task) else {
        return ring::lose(class::REQUESTS, kernel::now(), false);
    };
    (state.record.key, state.record.placement) = (thread.key, cookie.function as u8);
    let has_record =
        if enters { enter(registers, cookie, state) } else { leave(registers, cookie, state) };
    if has_record {
        plan_copy(state);
        // `bpf_loop` needs BTF for its callback, which this program is loaded without.
        for _ in 0..=MAX_COPIED as usize / PIECE {
            if !send_piece(state) {
                break;
            }
        }
    }
}

impl SslThread {
    #[inline(always)]
    fn innermost(&mut self) -> Option<&mut OpenSslCall> {
        let index = read_opaque(&self.depth).checked_sub(1)?;
        Some(&mut self.calls[at_most::<{ MAX_SSL_CALLS - 1 }>(index)])
    }

    /// Forgets the calls whose frames lie below `sp`, which a tail call or `longjmp` has left.
    #[inline(always)]
    fn unwind(&mut self, sp: u64) {
        for _ in 0..MAX_SSL_CALLS {
            if self.innermost().is_none_or(|call| call.sp >= sp) {
                break;
            }
            self.depth -= 1;
        }
    }
}

/// Notes a call's arguments. Returns whether it has a record already, as `SSL_free` does.
#[inline(never)]
fn enter(registers: Registers, cookie: &Cookie, state: &mut SslThread) -> bool {
    let (what, sp) = (cookie.arguments as u8, registers.stack_pointer());
    let (operation, ssl) = (what & operation::MASK, registers.argument::<0>());
    if operation == operation::FREE {
        let record = &mut state.record;
        (record.operation, record.flags, record.ssl, record.len) = (operation, 0, ssl, 0);
        return true;
    }
    state.unwind(sp + 1);
    if let Some(outer) = state.innermost() {
        outer.flags |= SslCall::NESTED;
        // One function is written in terms of another, whose record then stands for both.
        if outer.ssl == ssl && outer.operation == operation {
            outer.ssl = 0;
        }
    }
    let (fourth, fifth) = (registers.argument::<3>(), registers.argument::<4>());
    let index = at_most::<{ MAX_SSL_CALLS - 1 }>(read_opaque(&state.depth));
    state.depth = index + 1;
    let call = &mut state.calls[index];
    call.count = match what >> operation::COUNT_SHIFT {
        3 => fourth,
        4 => fifth,
        _ => 0,
    };
    (call.sp, call.ssl, call.buffer) = (sp, ssl, registers.argument::<1>());
    (call.capacity, call.function) = (registers.argument::<2>() as u32, cookie.function);
    (call.operation, call.flags, call.entered_at) = (operation, 0, kernel::now());
    false
}

/// Fills in the record of the call that returns. Returns false if its entry was not seen.
#[inline(never)]
fn leave(registers: Registers, cookie: &Cookie, state: &mut SslThread) -> bool {
    let sp = registers.stack_pointer();
    state.unwind(sp);
    let Some(index) = read_opaque(&state.depth).checked_sub(1) else { return false };
    let call = &state.calls[at_most::<{ MAX_SSL_CALLS - 1 }>(index)];
    if call.sp != sp {
        return false;
    }
    state.depth = index;
    if call.function != cookie.function || call.ssl == 0 {
        return false;
    }
    let result = registers.return_value() as i32;
    let record = &mut state.record;
    record.len = match call.count {
        _ if result <= 0 => 0,
        0 => result as u32,
        count => kernel::read_user_word(count).unwrap_or(0) as u32,
    };
    (record.operation, record.flags) = (call.operation, call.flags);
    if record.len == call.capacity && call.operation == operation::READ {
        record.flags |= SslCall::FILLED;
    }
    (record.ssl, record.entered_at, state.address) = (call.ssl, call.entered_at, call.buffer);
    true
}

/// Decides how much is copied from the start of the plaintext. Its end always is.
#[inline(never)]
fn plan_copy(state: &mut SslThread) {
    let (now, record) = (kernel::now(), &mut state.record);
    (record.ts, record.kind, record.skipped) = (now, kind::SSL_CALL, 0);
    record.flags |= SslCall::FIRST;
    state.left = record.len.into();
    state.to_copy = state.left.min(MAX_COPIED.into());
    let Some(extra @ 1..) = state.to_copy.checked_sub(CHUNK as u64) else { return };
    let until = state.copied_until.max(now) + extra * PRICE;
    if until <= now + CREDIT && ring::is_nearly_empty() {
        state.copied_until = until;
    } else {
        state.to_copy = CHUNK as u64;
    }
}

/// Sends the next record, and returns whether another is to follow.
#[inline(never)]
fn send_piece(state: &mut SslThread) -> bool {
    let len = at_most::<PIECE>(read_opaque(&state.to_copy) as usize);
    let record = &mut state.record;
    let mut copied = len as u64;
    if !kernel::read_user(&mut state.bytes[..len], state.address) {
        record.skipped += core::mem::take(&mut state.left) as u32;
        copied = 0;
    }
    (state.left, state.to_copy) = (state.left - copied, state.to_copy - copied);
    state.address += copied;
    if state.left == 0 {
        record.flags |= SslCall::LAST;
    }
    let size = size_of::<SslCall>() + at_most::<PIECE>(copied as usize);
    if !ring::send_or_lose(class::REQUESTS, record.ts, Bytes::prefix(record, size)) {
        return false;
    }
    (record.flags, record.skipped) = (record.flags & !SslCall::FIRST, 0);
    if state.to_copy == 0 {
        let middle = state.left.saturating_sub(TAIL.into());
        (state.left, state.address) = (state.left - middle, state.address + middle);
        (state.to_copy, record.skipped) = (state.left, middle as u32);
    }
    state.left != 0
}
