//! Reports that no more bytes can pass through a socket that the scope has used.

use tracer_common::records::{ThreadKey, class, kind};
use tracer_common::sockets::Shutdown;

use crate::kernel::{self, Bytes, Socket, Task};
use crate::ring;
use crate::storage::{SocketState, Thread};

/// States of TCP, from `include/net/tcp_states.h`.
const FIN_WAIT1: u32 = 4;
const CLOSE: u32 = 7;
const CLOSE_WAIT: u32 = 8;
const LAST_ACK: u32 = 9;

/// Handles a change of a TCP socket's state. The peer's FIN or reset does not end the reads, since
/// bytes may be left: the read that finds none does, or the socket's end.
#[inline(always)]
pub fn state_changed(socket: Socket, old: u32, new: u32) {
    if !matches!(new, FIN_WAIT1 | LAST_ACK | CLOSE) {
        return;
    }
    let Some(state) = socket.state(false) else { return };
    let is_read =
        || socket.is_shut_for_reads() && socket.sequence().is_none_or(|it| it.unread == 0);
    let (flags, key) = match (old, new) {
        (CLOSE_WAIT, CLOSE) => (Shutdown::WRITES | Shutdown::REFUSED, ThreadKey::NONE),
        (_, CLOSE) => (Shutdown::WRITES, ThreadKey::NONE),
        // Only the program's own `close` or `shutdown` leads to the other two states.
        _ => (if is_read() { Shutdown::BOTH } else { Shutdown::WRITES }, current()),
    };
    report(socket, state, flags, key);
}

/// Handles the end of a socket. `by_current` means that the current thread has closed it.
#[inline(always)]
pub fn released(socket: Socket, by_current: bool) {
    if let Some(state) = socket.state(false) {
        report(socket, state, Shutdown::BOTH, if by_current { current() } else { ThreadKey::NONE });
    }
}

#[inline(always)]
fn current() -> ThreadKey {
    Thread::of(Task::current()).map_or(ThreadKey::NONE, |thread| thread.key)
}

#[inline(never)]
pub fn report(socket: Socket, state: &SocketState, flags: u8, key: ThreadKey) {
    let is_news = flags & Shutdown::BOTH & !state.shut.get() != 0;
    if state.cookie.get() == 0 || !is_news || !ring::wants(class::REQUESTS) {
        return;
    }
    let (received, sent) = match socket.sequence() {
        Some(sequence) => (sequence.read, sequence.written),
        None => (state.positions[0].get(), state.positions[1].get()),
    };
    let record = Shutdown {
        ts: kernel::now(),
        kind: kind::SHUTDOWN,
        flags: if state.lost.get() { flags | Shutdown::AFTER_LOSS } else { flags },
        _pad: [0; 2],
        key,
        socket: state.cookie.get(),
        sent,
        received,
    };
    if ring::send(class::REQUESTS, record.ts, Bytes::of(&record)) {
        state.shut.set(state.shut.get() | flags);
    } else {
        super::lose(state, record.ts);
    }
}
