//! Links a client's request to the server's, where both ends of a connection are recorded.
//!
//! The two ends of a TCP connection share its sequence numbers, which address translation leaves
//! alone. So two sockets are peers if they agree on both streams' positions, and two requests are one
//! if they begin at the same byte. A Unix socket names its peer, but each end counts bytes from the
//! start of the recording, so the difference between the counts must be found first.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tracer_format::schema::{Request, RequestId, Side};

use super::ledger::Ledger;
use super::order::{ahead, end};
use crate::records::{Endpoint, Transfer, transport};

/// A socket looks for its peer at so many turns after each flush.
const MAX_TURNS: u8 = 8;
/// With this many offers or queries, all are forgotten.
const MAX_WAITING: usize = 1 << 16;

/// What one socket knows of its peer.
#[derive(Default)]
pub struct Link {
    pub peer: Option<u64>,
    /// Whether the peer's records are seen too.
    pub is_paired: bool,
    /// What must be added to a position of this end's reads to give that of the peer's writes.
    shift: Option<u32>,
    /// The requests that have no peer yet, each with the position of its first byte.
    unlinked: VecDeque<(u32, Side, RequestId)>,
    turns: u8,
    last_was_write: Option<bool>,
    /// The latest write, and the latest read that left nothing: when the bytes arrived, and the
    /// position after them.
    written: (u64, u32),
    drained: (u64, u32),
}

/// A turn of a TCP socket whose peer is not known.
struct Offer {
    socket: u64,
    is_write: bool,
    reverse: u32,
    endpoints: [Endpoint; 2],
}

#[derive(Default)]
pub struct Peers {
    /// The offers, by the sequence number at which their turns begin. Each stays for one flush.
    offers: [FxHashMap<u32, Offer>; 2],
    /// The clients' open DNS queries, by their hash and their port.
    queries: FxHashMap<(i64, u32), RequestId>,
}

impl Link {
    /// Returns whether a request that begins now may get a peer.
    pub fn is_hopeful(&self) -> bool {
        self.is_paired || self.turns <= MAX_TURNS
    }

    pub fn began(&mut self, position: u32, side: Side, id: RequestId, ledger: &Ledger) {
        while self.unlinked.front().is_some_and(|&(_, _, id)| ledger.get(id).is_none()) {
            self.unlinked.pop_front();
        }
        self.unlinked.push_back((position, side, id));
    }

    /// Forgets the requests that have their rows, which a stream that stays open would keep.
    pub fn prune(&mut self, ledger: &Ledger) {
        self.unlinked.retain(|&(_, _, id)| ledger.get(id).is_some());
    }

    pub fn has_unlinked(&self) -> bool {
        !self.unlinked.is_empty()
    }

    /// Returns whether the peer must be looked at after the latest record.
    pub fn needs_peer(&self) -> bool {
        self.has_unlinked() || !self.is_paired
    }

    /// Has the socket look for its peer again, which may have entered the scope since.
    pub fn renew(&mut self) {
        (self.turns, self.is_paired) = (0, false);
    }
}

impl Peers {
    /// Notes a record of a stream, which may show the socket's peer.
    pub fn observe(&mut self, link: &mut Link, transfer: &Transfer, bytes: &[u8]) {
        let is_write = transfer.has(Transfer::SENT);
        let is_turn = link.last_was_write.replace(is_write) != Some(is_write);
        if is_turn && !link.is_paired {
            link.turns = link.turns.saturating_add(1);
        }
        match transfer.transport {
            transport::TCP if is_turn && !link.is_paired && link.is_hopeful() => {
                (link.peer, link.shift) = (self.offer(transfer), Some(0));
            }
            transport::UNIX if transfer.has(Transfer::ENDS_CALL) => {
                link.peer = Some(transfer.peer).filter(|&peer| peer != 0).or(link.peer);
                let (arrival, end) = (transfer.last_arrived_at, end(transfer, bytes));
                if is_write {
                    link.written = (transfer.delivered_at, end);
                } else if transfer.has(Transfer::DRAINED)
                    && transfer.arrived_at != 0
                    && arrival != link.drained.0
                {
                    link.drained = (arrival, end);
                }
            }
            _ => {}
        }
    }

    /// Returns the socket that has seen the same turn from its other end, or leaves an offer for it.
    fn offer(&mut self, transfer: &Transfer) -> Option<u64> {
        let &Transfer { socket, position, reverse, local, remote, .. } = transfer;
        let is_write = transfer.has(Transfer::SENT);
        for offers in &mut self.offers {
            // In a pipeline, answers are on their way, so the other stream's positions differ.
            if let Some(offer) = offers.get(&position)
                && offer.socket != socket
                && offer.is_write != is_write
                && (offer.reverse == reverse || offer.endpoints == [remote, local])
            {
                return offers.remove(&position).map(|offer| offer.socket);
            }
        }
        if self.offers[0].len() >= MAX_WAITING {
            self.flush();
        }
        let offer = Offer { socket, is_write, reverse, endpoints: [local, remote] };
        self.offers[0].insert(position, offer);
        None
    }

    pub fn flush(&mut self) {
        self.offers[1] = std::mem::take(&mut self.offers[0]);
    }

    pub fn asked(&mut self, hash: i64, port: u32, id: RequestId, ledger: &Ledger) {
        if self.queries.len() >= MAX_WAITING {
            self.queries.clear();
        }
        // Two clients with one query and one port cannot be told apart.
        let earlier = self.queries.insert((hash, port), id);
        if earlier.is_some_and(|earlier| ledger.get(earlier).is_some()) {
            self.queries.remove(&(hash, port));
        }
    }

    /// Links a DNS server's request as it answers, since only then is the client's port known.
    pub fn answered(&mut self, hash: i64, port: u32, id: RequestId, ledger: &mut Ledger) {
        if let Some(client) = self.queries.remove(&(hash, port)) {
            join([client, id], ledger);
        }
    }

    pub fn forget_queries(&mut self, ledger: &Ledger) {
        self.queries.retain(|_, id| ledger.get(*id).is_some());
    }
}

/// Links the requests of the socket `id` and of its peer.
pub fn link(
    id: u64,
    own: &mut Link,
    peer: &mut Link,
    ledger: &mut Ledger,
    rows: &mut Vec<Request>,
) {
    (own.is_paired, peer.is_paired, peer.peer) = (true, true, Some(id));
    calibrate(own, peer);
    calibrate(peer, own);
    let is_client = own.unlinked.front().is_some_and(|&(_, side, _)| side == Side::Client);
    let (client, server) = if is_client { (own, peer) } else { (peer, own) };
    let Some(shift) = server.shift else { return };
    while let Some(&(sent, Side::Client, request)) = client.unlinked.front()
        && let Some(&(read, Side::Server, served)) = server.unlinked.front()
    {
        let distance = ahead(sent, read.wrapping_add(shift));
        if distance == 0 {
            join([request, served], ledger);
        }
        for (link, is_passed) in [(&mut *client, distance <= 0), (&mut *server, distance >= 0)] {
            if is_passed && let Some((_, _, id)) = link.unlinked.pop_front() {
                ledger.get_mut(id).into_iter().for_each(|entry| entry.awaits_peer = false);
                ledger.settle(id, rows);
            }
        }
    }
}

/// A read that leaves nothing ends where the write ends that arrived last.
fn calibrate(writer: &Link, reader: &mut Link) {
    if writer.written.0 != 0 && writer.written.0 == reader.drained.0 {
        reader.shift = Some(writer.written.1.wrapping_sub(reader.drained.1));
    }
}

fn join([client_id, server_id]: [RequestId; 2], ledger: &mut Ledger) {
    let Some([client, server]) = ledger.pair_mut([client_id, server_id]) else { return };
    (client.row.peer_request_id, server.row.peer_request_id) = (Some(server_id), Some(client_id));
    // A write is timed as it returns, which on one host is after its bytes have arrived.
    client.row.ts = client.row.ts.min(server.row.ts);
    ledger.bound_server(client_id);
}
