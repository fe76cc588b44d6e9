//! Reports the segments that TCP sends again on the scope's connections.

use tracer_common::events::Retransmit;
use tracer_common::records::{ThreadKey, class, kind};

use super::owners::{self, Key, NO_ENDPOINT};
use super::{at, is_within_rate, read, waiters};
use crate::kernel::{self, Bytes, OwnedSocket, Socket, setting};
use crate::ring;

/// On average, a CPU reports at most one retransmit in this many nanoseconds.
const INTERVAL: u64 = 2_000_000;

#[inline(always)]
pub fn retransmitted(socket: Socket) {
    let own = OwnedSocket::of(socket).map_or(ThreadKey::NONE, |it| it.owner);
    let peer = OwnedSocket::with_hash(owners::hash(socket, Key::OtherEnd));
    let (peer, peers_owner) = peer.map_or((0, ThreadKey::NONE), |it| (it.address, it.owner));
    let by_peer = own == ThreadKey::NONE && peer != 0;
    let key = if by_peer { peers_owner } else { own };
    if key == ThreadKey::NONE && setting!(events.whole_machine) == 0 || !ring::recording() {
        return;
    }
    let (ts, Some(counts)) = (kernel::now(), kernel::event_counts()) else { return };
    if !is_within_rate(&counts.next_retransmit_at, INTERVAL, ts) {
        return kernel::increment(&counts.over_rate);
    }
    let mut record = Retransmit {
        ts,
        kind: kind::RETRANSMIT,
        by_peer: by_peer.into(),
        congestion: u8::MAX,
        is_alone: 0,
        key,
        waiters: [ThreadKey::NONE; 2],
        local: NO_ENDPOINT,
        remote: NO_ENDPOINT,
    };
    socket.copy_endpoints(&mut record.local, &mut record.remote);
    if setting!(read_kernel) != 0 {
        // The state shares its byte with some flags.
        record.congestion = read::<u8>(socket.0.address(), at!(socket_congestion)) & 7;
        record.is_alone = (read::<u32>(socket.0.address(), at!(socket_in_flight)) == 1).into();
        record.waiters = [waiters::first(socket.0.address()), waiters::first(peer)];
    }
    ring::send_or_lose(class::EVENTS, ts, Bytes::of(&record));
}
