//! Reports that no more bytes can pass through a socket that the scope has used.

use tracer_common::records::{ThreadKey, class, kind};
use tracer_common::sockets::Shutdown;

use crate::kernel::{self, Bytes, Socket, Task};
use crate::ring;
use crate::storage::{SocketState, Thread};

/// States of TCP, from `include/net/tcp_states.h`.
const SYN_RECV: u32 = 3;
const FIN_WAIT1: u32 = 4;
const CLOSE: u32 = 7;
const CLOSE_WAIT: u32 = 8;
const LAST_ACK: u32 = 9;

/// Handles a change of a TCP socket's state. The peer's FIN or reset does not end the reads, since
/// bytes may be left: the read that finds none does, or the socket's end.
#[inline(always)]
pub fn state_changed(socket: Socket, old: u32, new: u32) {
    if old == SYN_RECV
        && new != CLOSE
        && !socket.has_backlog()
        && let Some(state) = socket.state(true)
    {
        state.is_accepted.set(true);
    }
    if !matches!(new, FIN_WAIT1 | LAST_ACK | CLOSE) {
        return;
    }
    let Some(state) = socket.state(false) else { return };
    if new != CLOSE {
        // Only the program's own `close` or `shutdown` leads to the other two states.
        let is_read =
            socket.is_shut_for_reads() && socket.sequence().is_none_or(|it| it.unread == 0);
        let reads = match (is_read, new) {
            (false, _) => 0,
            (true, LAST_ACK) => Shutdown::READS,
            (true, _) => Shutdown::READS | Shutdown::READS_ABORTED,
        };
        report(socket, state, Shutdown::WRITES | reads, current());
    } else if socket.has_backlog() || state.is_accepted.get() {
        // A client's write that is refused is still a request, which its next read finds closed.
        let refused = if old == CLOSE_WAIT { Shutdown::REFUSED } else { 0 };
        report(
            socket,
            state,
            Shutdown::WRITES | Shutdown::WRITES_ABORTED | refused,
            ThreadKey::NONE,
        );
    }
}

#[inline(always)]
pub fn tcp_destroyed(socket: Socket) {
    if let Some(state) = socket.state(false) {
        report(socket, state, Shutdown::RESET, ThreadKey::NONE);
    }
}

/// Handles the current thread's closing of a Unix socket.
#[inline(always)]
pub fn unix_released(socket: Socket) {
    if let Some(state) = socket.state(false) {
        let is_read = socket.is_shut_for_reads() && socket.queue_len() == 0;
        let aborted = if is_read { 0 } else { Shutdown::READS_ABORTED };
        report(socket, state, Shutdown::BOTH | aborted, current());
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
