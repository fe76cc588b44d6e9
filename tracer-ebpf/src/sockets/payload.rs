//! Copies a call's bytes into records.
//!
//! The first [`CHUNK`] bytes are always copied. A long call may hold many messages, so more of it is
//! while a budget lasts. Otherwise its middle is left out, and its end shows where a message ends.

use tracer_common::records::class;
use tracer_common::sockets::{CHUNK, MAX_COPIED, TAIL, Transfer, transport};

use crate::kernel::{self, Bytes, Cursor, Task, TransferBuffer, UserMemory, at_most, read_opaque};
use crate::ring;
use crate::storage::SocketState;

/// A call has at most 1,024 vectors. Each takes two steps, and each chunk one more.
const MAX_STEPS: usize = 2 * 1024 + 32;

/// What a byte beyond the first chunk costs of the budget, in nanoseconds, and how far the budget may
/// be overdrawn. A CPU so copies 31 MB of them a second in each direction, or 4 MB of bodies.
const PRICE: u64 = 32;
const CREDIT: u64 = 256_000_000;
const BULK_PRICE: u64 = 256;
const BULK_CREDIT: u64 = CREDIT / 2;

#[inline(never)]
pub fn send(state: &SocketState, buffer: &mut TransferBuffer) {
    let len = buffer.cursor.left;
    (buffer.transfer.skipped, buffer.cursor.filled) = (0, 0);
    (buffer.cursor.to_copy, buffer.cursor.to_skip) = (len, 0);
    if buffer.cursor.vectors != 0 {
        next_piece(&mut buffer.cursor);
    }
    if buffer.transfer.transport == transport::UDP && !is_dns(first_word(&buffer.cursor), len) {
        return;
    }
    if len > (CHUNK as u32 + TAIL).into() {
        plan_long_call(state, buffer);
    }
    if step(state, buffer) {
        kernel::repeat(MAX_STEPS, || step(state, buffer));
    }
    // What could not be read is left out.
    if read_opaque(&buffer.cursor.left) != 0 && (buffer.cursor.filled == 0 || flush(state, buffer))
    {
        buffer.transfer.skipped += core::mem::take(&mut buffer.cursor.left);
        flush(state, buffer);
    }
}

/// Returns the call's first eight bytes, or 0.
#[inline(always)]
fn first_word(cursor: &Cursor) -> u64 {
    let [address, len] = cursor.piece;
    if len < 8 { 0 } else { u64::from_be(UserMemory::<false>(Task::current()).word(address)) }
}

/// Returns whether a datagram begins as a standard query with one question does, or the answer to one.
#[inline(always)]
fn is_dns(header: u64, len: u64) -> bool {
    const OPCODE_AND_QUESTIONS: u64 = 0x0000_7800_ffff_0000;
    const ONE_QUESTION: u64 = 1 << 16;
    const SHORTEST: u64 = 17;
    len >= SHORTEST && header & OPCODE_AND_QUESTIONS == ONE_QUESTION
}

/// Decides how much of the call is copied.
#[inline(never)]
fn plan_long_call(state: &SocketState, buffer: &mut TransferBuffer) {
    const TLS_DATA: u64 = 0x17_03_03;
    let first = first_word(&buffer.cursor);
    if first >> 8 == u64::from_be_bytes(*b"\0HTTP/1.") || first >> 40 == TLS_DATA {
        state.is_bulk.set(true);
    }
    let (price, credit) =
        if state.is_bulk.get() { (BULK_PRICE, BULK_CREDIT) } else { (PRICE, CREDIT) };
    let (now, cursor) = (buffer.transfer.ts, &mut buffer.cursor);
    let wanted = cursor.left.min(MAX_COPIED.into());
    let until = buffer.copied_until.max(now) + (wanted - CHUNK as u64) * price;
    let mut head = CHUNK as u64;
    if cursor.piece[0] != 0 && until <= now + credit && ring::is_nearly_empty() {
        (head, buffer.copied_until) = (wanted, until);
    }
    if cursor.left > head + u64::from(TAIL) {
        (cursor.to_copy, cursor.to_skip) = (head, cursor.left - head - u64::from(TAIL));
    }
}

#[inline(always)]
fn next_piece(cursor: &mut Cursor) -> bool {
    let vector = cursor.vectors;
    cursor.vectors += 16;
    UserMemory::<false>(Task::current()).fill_words(&mut cursor.piece, vector)
}

/// Copies or skips what it can of the current piece. Returns whether to go on.
#[inline(never)]
fn step(state: &SocketState, buffer: &mut TransferBuffer) -> bool {
    let cursor = &mut buffer.cursor;
    let [address, len] = read_opaque(&cursor.piece);
    if len == 0 {
        return cursor.vectors != 0 && next_piece(cursor);
    }
    if cursor.to_copy == 0 {
        let len = len.min(cursor.to_skip);
        cursor.piece = [address + len, cursor.piece[1] - len];
        (cursor.left, cursor.to_skip) = (cursor.left - len, cursor.to_skip - len);
        buffer.transfer.skipped += len;
        if cursor.to_skip == 0 {
            cursor.to_copy = cursor.left;
        }
        return true;
    }
    let filled = at_most::<CHUNK>(read_opaque(&cursor.filled));
    let len = at_most::<CHUNK>((len.min(cursor.to_copy) as usize).min(CHUNK - filled));
    if !UserMemory::<false>(Task::current()).read(&mut buffer.bytes[filled..filled + len], address)
    {
        return false;
    }
    cursor.filled = filled + len;
    let len = len as u64;
    cursor.piece = [address + len, cursor.piece[1] - len];
    (cursor.left, cursor.to_copy) = (cursor.left - len, cursor.to_copy - len);
    if cursor.filled == CHUNK || cursor.to_copy == 0 {
        flush(state, buffer);
    }
    read_opaque(&buffer.cursor.left) != 0
}

/// Sends what is in the buffer. If that fails, the rest of the call is dropped too.
#[inline(never)]
fn flush(state: &SocketState, buffer: &mut TransferBuffer) -> bool {
    let record = &mut buffer.transfer;
    if buffer.cursor.left == 0 {
        record.flags |= Transfer::ENDS_CALL;
    }
    if state.lost.get() {
        record.flags |= Transfer::AFTER_LOSS;
        state.lost.set(false);
    }
    let filled = at_most::<CHUNK>(read_opaque(&buffer.cursor.filled));
    let bytes = Bytes::prefix(record, size_of::<Transfer>() + filled);
    let sent = ring::send(class::REQUESTS, record.ts, bytes);
    if !sent {
        buffer.cursor.left = 0;
        super::lose(state, record.ts);
    }
    record.position = record.position.wrapping_add(record.skipped as u32 + filled as u32);
    record.flags &= !Transfer::AFTER_LOSS;
    (record.skipped, record.arrived_at, buffer.cursor.filled) = (0, record.last_arrived_at, 0);
    sent
}
