//! Notes when bytes arrive at a socket, so that the read that takes them can say how long they waited.
//!
//! Nothing says who will read them, and a connection may not even be accepted yet. So this is done
//! for every socket on the host.

use tracer_common::sockets::{Transfer, transport};

use crate::kernel::{self, Sequence, SharedWord, Socket};
use crate::storage::SocketState;

#[inline(always)]
pub fn arrived(socket: Socket) {
    let transport = socket.transport();
    if matches!(transport, transport::NONE | transport::MPTCP)
        || socket.is_listening()
        || transport == transport::UNIX && socket.unix_link().is_none()
    {
        return;
    }
    let Some(state) = socket.state(true) else { return };
    let now = kernel::now();
    if let Some(sequence) = socket.sequence() {
        if sequence.unread == 0 {
            return;
        }
        if state.arrived_at.get() == 0 || state.unread.get() != sequence.read {
            state.arrived_at.set(now);
            state.unread.set(sequence.read);
        }
    } else if transport == transport::UDP {
        state.unread.set(state.unread.get().wrapping_add(1));
    } else {
        // A reader that polls can take the bytes before their arrival is announced.
        match socket.queue_len() {
            0 => state.arrived_at.set(0),
            1 => state.arrived_at.set(now),
            _ => {}
        }
        let cookie = socket.cookie();
        if let Some(slot) = kernel::delivery_slot(cookie) {
            slot.cookie.write(0);
            slot.ts.write(now);
            slot.cookie.write(cookie);
        }
    }
    state.last_arrived_at.set(now);
}

/// Returns when bytes last arrived at the Unix socket with this cookie, or 0 if another has its slot.
#[inline(always)]
pub fn latest_at(cookie: u64) -> u64 {
    let Some(slot) = kernel::delivery_slot(cookie).filter(|_| cookie != 0) else { return 0 };
    let (before, ts, after) = (slot.cookie.read(), slot.ts.read(), slot.cookie.read());
    if before == cookie && after == cookie { ts } else { 0 }
}

/// Puts the times of arrival into the record of a read from a TCP socket. What is left unread is
/// taken to have come with the latest arrival, so its wait is never overstated.
#[inline(always)]
pub fn take_tcp(state: &SocketState, sequence: Sequence, record: &mut Transfer) {
    let is_noted = state.unread.get() == record.position;
    record.arrived_at = if is_noted { state.arrived_at.get() } else { 0 };
    record.last_arrived_at = state.last_arrived_at.get();
    if sequence.unread != 0 && state.unread.get() != sequence.read {
        state.arrived_at.set(record.last_arrived_at);
        state.unread.set(sequence.read);
    }
}

/// Works like [`take_tcp`], for a socket that has no sequence numbers.
#[inline(always)]
pub fn take(state: &SocketState, record: &mut Transfer) {
    record.last_arrived_at = state.last_arrived_at.get();
    if record.transport == transport::UDP {
        // Only the latest datagram's time is kept.
        let unread = state.unread.replace(state.unread.get().saturating_sub(1));
        record.arrived_at = if unread == 1 { record.last_arrived_at } else { 0 };
    } else if record.has(Transfer::DRAINED) {
        record.arrived_at = state.arrived_at.replace(0);
    } else {
        record.arrived_at = state.arrived_at.replace(record.last_arrived_at);
    }
}

/// Puts into the record of a write when bytes arrived that have gone without a record. Either
/// another thread's read is about to return, or they were taken unseen, as by `splice`.
#[inline(always)]
pub fn note_unaccounted(state: &SocketState, record: &mut Transfer) {
    const LONG_AGO: u64 = 1_000_000;
    let is_gone =
        record.has(Transfer::DRAINED) && state.last_arrived_at.get() + LONG_AGO < record.ts;
    record.arrived_at = if is_gone { state.arrived_at.get() } else { 0 };
    record.last_arrived_at = record.arrived_at;
}
