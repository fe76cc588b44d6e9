//! The eBPF programs of the class `requests`: what threads of the scope read from sockets and write
//! to them.
//!
//! [`moved`] runs as a read or a write returns. `buffers` finds the call's memory, and `payload`
//! copies it into records. `arrival` notes when bytes reach a socket, and `shutdown` when no more
//! can pass. Nothing here knows a protocol: the recorder parses the bytes, and keeps none.

pub mod arrival;
mod buffers;
mod payload;
pub mod shutdown;

use tracer_common::records::{ThreadKey, class, kind};
use tracer_common::seen_task::SeenTask;
use tracer_common::sockets::{MAX_PATH, Shutdown, SocketPath, Transfer, transport};

use crate::kernel::{self, Bytes, SharedWord, Socket, Task, TransferBuffer, UnixLink, setting};
use crate::runtimes::virtual_threads;
use crate::storage::{SocketState, Thread};
use crate::{goroutines, out_of_scope, ring};

/// `MSG_OOB`, `MSG_PEEK` and `MSG_ERRQUEUE`: a read with one of these takes nothing from the stream.
pub const BESIDE_STREAM: u32 = 0x1 | 0x2 | 0x2000;
/// `MSG_TRUNC`: a read of TCP drops its bytes instead of copying them.
const DISCARDS: u32 = 0x20;
pub const EAGAIN: i32 = -11;

/// A write, if `SENT`, or else a read, that has returned.
#[derive(Clone, Copy)]
pub struct Call<const SENT: bool> {
    /// The number of bytes, or an error.
    pub result: i32,
    /// A read's `MSG_*` flags.
    pub flags: u32,
}

#[inline(always)]
pub fn moved<const SENT: bool>(socket: Socket, call: Call<SENT>) {
    let transport = socket.transport();
    let finds_nothing = call.result == EAGAIN && transport != transport::UDP;
    if transport != transport::NONE && call.flags & BESIDE_STREAM == 0 && !finds_nothing {
        record(socket, transport, &call);
    }
}

#[inline(never)]
fn record<const SENT: bool>(socket: Socket, transport: u8, call: &Call<SENT>) {
    let task = Task::current();
    if out_of_scope::is_known(task) || !ring::wants(class::REQUESTS) {
        return;
    }
    let Some(thread) = Thread::of(task).filter(|it| !it.is_recorder() && it.is_in_scope_now(task))
    else {
        return;
    };
    let Some(state) = socket.state(call.result > 0) else {
        if call.result > 0 {
            ring::lose(class::REQUESTS, kernel::now(), false);
        }
        return;
    };
    if call.result <= 0 {
        return failed(socket, state, transport, call, thread.key);
    }
    let Some(buffer) = kernel::transfer_buffer(SENT) else { return };
    if kernel::exchange(&buffer.taken, 1) != 0 {
        return lose(state, kernel::now());
    }
    (buffer.transfer.transport, buffer.transfer.key) = (transport, thread.key);
    if describe(socket, state, call, buffer) {
        buffer.transfer.task = if thread.java_thread.get() != 0 {
            virtual_threads::of_caller(thread)
        } else if goroutines::may_be_go(task) {
            goroutines::of_caller(thread, &mut buffer.cursor.piece)
        } else {
            SeenTask::NONE
        };
        let is_tcp = matches!(transport, transport::TCP | transport::MPTCP);
        buffers::find::<SENT>(state, !is_tcp || call.flags & DISCARDS == 0, buffer);
        payload::send(state, buffer);
    }
    kernel::barrier();
    buffer.taken.write(0);
}

/// Handles a call that moved nothing.
#[inline(never)]
fn failed<const SENT: bool>(
    socket: Socket,
    state: &SocketState,
    transport: u8,
    call: &Call<SENT>,
    key: ThreadKey,
) {
    const EPIPE: i32 = -32;
    const ENETUNREACH: i32 = -101;
    const ECONNRESET: i32 = -104;
    const ETIMEDOUT: i32 = -110;
    const ECONNREFUSED: i32 = -111;
    const EHOSTUNREACH: i32 = -113;
    state.messages[usize::from(SENT)].set([0, 0]);
    let flags = match (call.result, SENT) {
        (EAGAIN, false) if transport == transport::UDP => return state.unread.set(0),
        // No answer will come to what has been sent, though the socket can still be used.
        (ECONNREFUSED | ENETUNREACH | EHOSTUNREACH, _) if transport == transport::UDP => {
            state.shut.set(0);
            Shutdown::READS
        }
        _ if transport == transport::UDP => return,
        (0, false) if socket.is_shut_for_reads() => Shutdown::READS,
        (ECONNRESET | ETIMEDOUT, false) => Shutdown::RESET,
        (EPIPE | ECONNRESET | ETIMEDOUT, true) => Shutdown::WRITES | Shutdown::WRITES_ABORTED,
        _ => return,
    };
    shutdown::report(socket, state, flags, key);
}

/// Fills in what the call's records say of the socket. Returns false if it gets none.
#[inline(never)]
fn describe<const SENT: bool>(
    socket: Socket,
    state: &SocketState,
    call: &Call<SENT>,
    buffer: &mut TransferBuffer,
) -> bool {
    if state.shut.get() & Shutdown::REFUSED != 0 && SENT {
        return false;
    }
    let len = call.result as u32;
    buffer.cursor.left = len.into();
    let record = &mut buffer.transfer;
    (record.ts, record.kind) = (kernel::now(), kind::TRANSFER);
    record.flags = if SENT { Transfer::SENT } else { 0 };
    if state.cookie.get() == 0 {
        state.cookie.set(socket.cookie());
    }
    record.socket = state.cookie.get();
    if record.transport == transport::UNIX {
        let Some(link) = socket.unix_link() else { return false };
        describe_unix(link, state, record);
    } else {
        // The buffer may last have held the record of a Unix socket.
        (record.peer, record.delivered_at) = (0, 0);
        socket.copy_endpoints(&mut record.local, &mut record.remote);
        if socket.has_backlog() || state.is_accepted.get() {
            record.flags |= Transfer::ACCEPTED;
        }
    }
    let sequence = socket.sequence();
    if sequence.map_or_else(|| socket.queue_len(), |sequence| sequence.unread) == 0 {
        record.flags |= Transfer::DRAINED;
    }
    if let Some(sequence) = sequence {
        let (own, other) = match SENT {
            true => (sequence.written, sequence.read),
            false => (sequence.read, sequence.written),
        };
        (record.position, record.reverse) = (own.wrapping_sub(len), other);
        if !SENT {
            arrival::take_tcp(state, sequence, record);
        }
    } else {
        let own = &state.positions[usize::from(SENT)];
        record.position = own.replace(own.get().wrapping_add(len));
        record.reverse = state.positions[usize::from(!SENT)].get();
        if !SENT {
            arrival::take(state, record);
        } else {
            arrival::note_unaccounted(state, record);
        }
    }
    true
}

#[inline(always)]
fn describe_unix(link: UnixLink, state: &SocketState, record: &mut Transfer) {
    /// The recorder forgets sockets when the class is disabled, and when it has too many.
    const NAMED_FOR: u64 = 1_000_000_000;
    (record.peer, record.delivered_at) = (link.peer, arrival::latest_at(link.peer));
    if link.is_accepted {
        record.flags |= Transfer::ACCEPTED;
    }
    if setting!(read_kernel) != 0 && record.ts.wrapping_sub(state.named_at.get()) > NAMED_FOR {
        #[repr(C)]
        struct Named(SocketPath, [u8; MAX_PATH]);
        let (ts, socket) = (record.ts, record.socket);
        let head = SocketPath { ts, kind: kind::SOCKET_PATH, _pad: [0; 7], socket };
        let mut named = Named(head, [0; MAX_PATH]);
        let len = size_of::<SocketPath>() + link.copy_path(&mut named.1);
        if ring::send(class::REQUESTS, ts, Bytes::prefix(&named, len)) {
            state.named_at.set(ts);
        }
    }
}

/// Counts a record that was not written, and has the socket's next one say so.
#[inline(always)]
fn lose(state: &SocketState, ts: u64) {
    state.lost.set(true);
    ring::lose(class::REQUESTS, ts, false);
}
