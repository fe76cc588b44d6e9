//! Gives a TLS socket a second parser, for the plaintext that OpenSSL has shown.
//!
//! The first parser goes on timing the ciphertext by its turns, and each turn begins as an `unknown`
//! request. Plaintext is always handled after the ciphertext that carried it. A request in it then
//! takes over the turn's entry, with its times and its links, and a turn whose plaintext begins no
//! request is dropped. So a turn only gets a row of its own if its plaintext was not seen.

mod ending;
mod queue;
mod takeover;

use std::ops::Range;

use tracer_format::schema::{Class, Nanos, Side};
use tracer_protocols::{Chunk, Connection, Direction, Key, Progress};

use self::queue::Queue;
use super::events::end;
use super::{Context, Shared, Socket};
use crate::model::requests::caller::Caller;
use crate::model::requests::message::Message;
use crate::model::requests::order::{self, Call, Step};
use crate::model::requests::tls_records::Records;
use crate::records::{ProcessKey, Shutdown, Transfer};

/// This bit sets the second parser's keys apart.
const PLAIN: u64 = 1 << 63;
/// The lengths of an alert, such as the one that ends a connection, with each of the usual ciphers.
const ALERTS: [u64; 3] = [23, 24, 31];
/// So much can be sent before the first plaintext, as session tickets.
const TICKETS: u64 = 4096;

const DIRECTIONS: [Direction; 2] = [Direction::Received, Direction::Sent];

/// An `SSL`, by its process and its address.
pub type Ssl = (ProcessKey, u64);

#[derive(Default)]
struct Stream {
    records: Records,
    latest: Option<(Transfer, Caller)>,
    /// The bytes that have passed since OpenSSL last accounted for them.
    unexplained: u64,
    /// The time of the latest call that it has accounted for, of which more records may come.
    explained_call: u64,
    has_plaintext: bool,
    /// It is closed, which the parser is told once no plaintext is to come.
    is_closing: bool,
}

#[derive(Default)]
pub struct Tls {
    pub owner: Option<Ssl>,
    streams: [Stream; 2],
    direction: Option<Direction>,
    /// The first parser's latest turn, and the position of its first byte.
    turn: Option<(Key, u32)>,
    /// It exists from the first plaintext of a request on.
    parser: Option<Connection>,
    explained_at: Nanos,
    queue: Queue,
    is_reporting: bool,
}

impl Stream {
    fn may_hide_plaintext(&self) -> bool {
        self.unexplained > 0 && !ALERTS.contains(&self.unexplained)
    }
}

impl Tls {
    pub fn records(&self, direction: Direction) -> &Records {
        &self.streams[direction as usize].records
    }

    /// Returns whether the socket's calls are to be judged by their plaintext, which is yet to come.
    pub(super) fn awaits_plaintext(&self) -> bool {
        self.parser.is_some() && !self.is_reporting
    }

    fn misses_plaintext(&self) -> bool {
        self.parser.is_some() && DIRECTIONS.into_iter().any(|it| self.has_missed(it))
    }

    fn has_missed(&self, direction: Direction) -> bool {
        let stream = &self.streams[direction as usize];
        let may_be_tickets = direction == Direction::Sent && !stream.has_plaintext;
        if may_be_tickets { stream.unexplained > TICKETS } else { stream.may_hide_plaintext() }
    }

    pub(super) fn open(&self) -> impl Iterator<Item = Progress> {
        let open = self.parser.iter().flat_map(Connection::open);
        open.map(|progress| Progress { key: Key(progress.key.0 | PLAIN), ..progress })
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let records: usize = self.streams.iter().map(|it| it.records.heap_bytes()).sum();
        let parser = self.parser.as_ref().map_or(0, Connection::heap_bytes);
        size_of::<Self>() + records + parser + self.queue.heap_bytes
    }
}

impl Socket {
    /// Follows a step that the first parser has taken.
    pub(super) fn follow_tls(&mut self, step: &Step, shared: &mut Shared, context: &mut Context) {
        match *step {
            Step::Call(Call::Transfer(transfer, caller), bytes) if self.parser.is_tls() => {
                self.ciphertext(transfer, caller, bytes, shared, context);
            }
            _ if self.tls.is_none() => {}
            // With TLS in the kernel, the socket shows the plaintext itself.
            Step::Call(Call::Transfer(..), _) => {
                self.lose_plaintext(shared, context);
                self.tls = None;
            }
            Step::Call(call @ Call::Shutdown(shutdown, _), _) => {
                let streams = self.tls.iter_mut().flat_map(|tls| &mut tls.streams);
                for (stream, flag) in streams.zip([Shutdown::READS, Shutdown::WRITES]) {
                    stream.is_closing |= shutdown.has(flag);
                }
                self.close_plaintext(Some(call), shared, context);
            }
            Step::Missed(Direction::Received, _) => self.lose_plaintext(shared, context),
            Step::Lost | Step::Missed(Direction::Sent, _) => {
                // What was queued may have been sent, and would be taken for the next write's.
                self.tls.iter_mut().for_each(|tls| tls.queue = Queue::default());
                self.lose_plaintext(shared, context);
            }
        }
    }

    fn ciphertext(
        &mut self,
        transfer: &Transfer,
        caller: &Caller,
        bytes: &[u8],
        shared: &mut Shared,
        context: &mut Context,
    ) {
        let direction = order::direction(transfer);
        let turn = self.turn().map(|index| &self.open[index]);
        let tls = self.tls.get_or_insert_default();
        if let Some(turn) = turn.filter(|turn| tls.turn.is_none_or(|(key, _)| key != turn.key)) {
            tls.turn = Some((turn.key, transfer.position.wrapping_add(turn.hash as u32)));
        }
        let previous = tls.direction.replace(direction).filter(|&previous| previous != direction);
        if tls.parser.is_none() && previous.is_some() {
            tls.streams[direction as usize].records.clear();
        } else if previous.is_some_and(|previous| tls.has_missed(previous)) {
            self.lose_plaintext(shared, context);
        }
        let Some(tls) = &mut self.tls else { return };
        let stream = &mut tls.streams[direction as usize];
        stream.records.observe(transfer, caller, bytes);
        stream.latest = Some((*transfer, *caller));
        if transfer.ts != stream.explained_call {
            stream.unexplained += transfer.skipped + bytes.len() as u64;
        }
        if direction == Direction::Sent {
            self.send_queued(transfer.skipped + bytes.len() as u64, shared, context);
        }
    }

    /// Notes that a call of OpenSSL accounts for the ciphertext so far, and parses its plaintext.
    pub fn plaintext(
        &mut self,
        direction: Direction,
        message: &Message,
        shared: &mut Shared,
        context: &mut Context,
    ) {
        self.feed(direction, message, 0..message.len, shared, context);
        if direction == Direction::Sent && message.len > 0 {
            self.tls.iter_mut().for_each(|tls| tls.streams[direction as usize].records.clear());
        }
        self.close_plaintext(None, shared, context);
    }

    fn feed(
        &mut self,
        direction: Direction,
        message: &Message,
        range: Range<u32>,
        shared: &mut Shared,
        context: &mut Context,
    ) {
        let since = self.tls.as_ref().map_or(0, |tls| tls.explained_at);
        if context.losses.any_since(Class::Requests, since) {
            self.lose_plaintext(shared, context);
        }
        let turn = self.turn().and_then(|index| shared.ledger.get(self.open[index].id));
        let side = turn.map_or(self.description.side, |entry| entry.row.side);
        let is_request = (side == Side::Server) == (direction == Direction::Received);
        let Some(tls) = &mut self.tls else { return };
        let stream = &mut tls.streams[direction as usize];
        (stream.unexplained, tls.explained_at) = (0, context.now);
        stream.explained_call = stream.latest.map_or(0, |(transfer, _)| transfer.ts);
        let Some((transfer, caller)) = stream.latest.filter(|_| !range.is_empty()) else { return };
        let is_first = range.start == 0;
        let mut record =
            is_first.then(|| stream.records.take(message.len, message.may_be_part)).flatten();
        stream.has_plaintext = true;
        if tls.parser.is_none() {
            // If the probes arrive between a request and its answer, that turn stays `unknown`.
            if !is_request {
                return;
            }
            let description = tracer_protocols::Socket { side, ..self.description.clone() };
            tls.parser = Some(Connection::new(description));
            tls.streams.iter_mut().for_each(|stream| stream.unexplained = 0);
            let position = record.as_ref().map(|record| record.transfer.position);
            if side == Side::Server && position.is_some() && position == tls.turn.map(|it| it.1) {
                self.take_back_answer(&caller, shared);
            }
        }
        let call = Call::Transfer(transfer, caller);
        let mut at = range.start;
        for (skipped, bytes) in message.parts(range) {
            let (record, len) = (record.take(), skipped + bytes.len() as u32);
            let Some(parser) = self.plain_parser().filter(|_| len > 0) else { continue };
            at += len;
            let (skipped, ends_call) = (skipped.into(), at == message.len);
            let mut events = Vec::new();
            let chunk = Chunk { direction, ts: call.ts(), skipped, bytes, ends_call };
            if direction == Direction::Sent && !transfer.has(Transfer::DRAINED) {
                parser.note_unread();
            }
            parser.feed(chunk, &mut shared.names, &mut events);
            self.report(events, Some(&call), record.as_ref(), shared, context);
        }
        if is_request && let Some(turn) = self.turn().and_then(|index| self.open.remove(index)) {
            end(turn.id, None, None, shared, context);
        }
    }

    fn plain_parser(&mut self) -> Option<&mut Connection> {
        self.tls.as_mut()?.parser.as_mut()
    }
}
