//! DNS over UDP.

use tracer_format::schema::{Nanos, Protocol, RequestEnded};

use super::message::{Message, Query};
use crate::party::Party;
use crate::queue::{Queue, Requests};
use crate::reporter::Reporter;
use crate::wire::Input;
use crate::{Direction, Names, Progress};

/// A resolver usually asks again after five seconds.
const PATIENCE: Nanos = 6_000_000_000;

struct Sent {
    query: Query,
    /// Which end of this query the socket is. A resolver's can be both.
    side: Party,
    ts: Nanos,
}

impl AsMut<Query> for Sent {
    fn as_mut(&mut self) -> &mut Query {
        &mut self.query
    }
}

#[derive(Default)]
pub struct Datagrams {
    open: Queue<Sent>,
    is_dns: bool,
}

impl Datagrams {
    /// `from` says who sent it by the socket's side, which here tells only its direction.
    pub fn feed(&mut self, from: Party, input: &Input, names: &mut Names, out: &mut Reporter) {
        let Ok(message) = Message::parse(input.bytes) else { return };
        if !input.starts_call || input.skipped > 0 || message.is_multicast() {
            return;
        }
        self.is_dns = true;
        let is_sent = from == out.ledger.side;
        let side = if is_sent == message.is_answer { Party::Server } else { Party::Client };
        let hash = message.hash();
        let index = self
            .open
            .iter()
            .rposition(|it| it.detail.side == side && message.answers(&it.detail.query, hash));
        match (index, message.is_answer) {
            (Some(index), true) => {
                message.set_status(&mut self.open[index], names, out);
                out.answer(&mut self.open[index], input.len());
                self.open.end(index, RequestEnded::Response, out);
            }
            (Some(index), false) => {
                self.open[index].detail.ts = out.ts;
                self.open[index].request_bytes += input.len();
            }
            (None, false) => {
                let sent = Sent { query: Query::default(), side, ts: out.ts };
                let mut request = out.begin_datagram(side, hash as i64, sent);
                request.request_bytes = input.len();
                message.name(&mut request, names, out);
                self.open.push_with_id(request, out);
            }
            (None, true) => {}
        }
    }

    pub fn lose(&mut self, out: &mut Reporter) {
        self.open.end_all(RequestEnded::Cut, out);
    }

    pub fn close(&mut self, direction: Direction, out: &mut Reporter) {
        let side = if direction == Direction::Sent { Party::Server } else { Party::Client };
        self.open.end_if(RequestEnded::Closed, out, |request| request.detail.side == side);
    }

    pub fn expire(&mut self, out: &mut Reporter) {
        let limit = out.ts.saturating_sub(PATIENCE);
        self.open.end_if(RequestEnded::Closed, out, |request| request.detail.ts <= limit);
        self.open.trim();
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.open.progress()
    }

    pub fn protocol(&self) -> Option<Protocol> {
        self.is_dns.then_some(Protocol::Dns)
    }

    pub fn heap_bytes(&self) -> usize {
        self.open.heap_bytes()
    }
}
