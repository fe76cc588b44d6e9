//! Gives a TLS socket a second parser, for the plaintext that OpenSSL has shown.
//!
//! The first parser goes on timing the ciphertext by its turns, and each turn begins as an `unknown`
//! request. Plaintext is always handled after the ciphertext that carried it. A request in it then
//! takes over the turn's entry, with its times and its links, and a turn whose plaintext begins no
//! request is dropped. So a turn only gets a row of its own if its plaintext was not seen.

use std::collections::VecDeque;
use std::ops::Range;

use tracer_format::schema::{Class, Nanos, RequestEnded, RequestId, Side};
use tracer_protocols::{Chunk, Connection, Direction, Event, Key, Outcome, Progress};

use super::{Context, Open, Shared, Socket, end};
use crate::model::requests::caller::Caller;
use crate::model::requests::message::Message;
use crate::model::requests::order::{self, Call, Step};
use crate::model::requests::tls_records::{MAX_PLAINTEXT, Record, Records, encrypted_len};
use crate::records::{ProcessKey, Shutdown, Transfer};

/// This bit sets the second parser's keys apart.
const PLAIN: u64 = 1 << 63;
/// The lengths of an alert, such as the one that ends a connection, with each of the usual ciphers.
const ALERTS: [u64; 3] = [23, 24, 31];
/// So much can be sent before the first plaintext, as session tickets.
const TICKETS: u64 = 4096;
/// How long ciphertext may wait for its plaintext.
const PATIENCE: Nanos = 1_000_000_000;
/// Beyond this, only the lengths of the messages that wait to be sent are kept.
const MAX_QUEUED_BYTES: usize = 1 << 20;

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
    /// What was written to a memory BIO and has not reached the socket, and the memory that it takes.
    queued: VecDeque<Message>,
    queued_bytes: usize,
    /// How much ciphertext of the first of those has.
    sent: u64,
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
        size_of::<Self>() + records + parser + self.queued_bytes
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
            Step::Lost | Step::Missed(..) => self.lose_plaintext(shared, context),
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

    /// Keeps a message until the socket sends it.
    pub fn queue(&mut self, mut message: Message) {
        let Some(tls) = self.tls.as_mut().filter(|_| message.len > 0) else { return };
        if tls.queued_bytes > MAX_QUEUED_BYTES {
            message.forget_bytes();
        }
        tls.queued_bytes += message.heap_bytes();
        tls.queued.push_back(message);
    }

    /// Parses as much of the queued messages as so many bytes of ciphertext have carried.
    pub fn send_queued(&mut self, mut bytes: u64, shared: &mut Shared, context: &mut Context) {
        while bytes > 0
            && let Some(tls) = &mut self.tls
            && let Some(message) = tls.queued.pop_front()
        {
            let (before, all) = (tls.sent, encrypted_len(message.len));
            let after = all.min(before + bytes);
            bytes -= after - before;
            // The last byte is held back until the last record has been sent.
            let carried = |sent: u64| sent.min((message.len - u32::from(sent < all)).into()) as u32;
            self.feed(Direction::Sent, &message, carried(before)..carried(after), shared, context);
            let Some(tls) = &mut self.tls else { return };
            if after < all {
                tls.sent = after;
                tls.queued.push_front(message);
            } else {
                (tls.sent, tls.queued_bytes) = (0, tls.queued_bytes - message.heap_bytes());
            }
        }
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
            parser.feed(chunk, &mut shared.names, &mut events);
            self.report(events, Some(&call), record.as_ref(), shared, context);
        }
        if is_request && let Some(turn) = self.turn().and_then(|index| self.open.remove(index)) {
            end(turn.id, None, None, shared, context);
        }
    }

    /// A server that reads its first request with the end of the handshake sends session tickets
    /// before it decrypts that, and the first parser may have taken them for the answer. No answer
    /// can precede the plaintext of its turn's first record.
    fn take_back_answer(&mut self, caller: &Caller, shared: &mut Shared) {
        let turn = self.turn().and_then(|index| shared.ledger.get_mut(self.open[index].id));
        if let Some(entry) = turn.filter(|entry| entry.answered.is_some()) {
            (entry.answered, entry.row.end_task_id) = (None, None);
            shared.parents.began(entry, caller, || true);
        }
    }

    fn plain_parser(&mut self) -> Option<&mut Connection> {
        self.tls.as_mut()?.parser.as_mut()
    }

    /// Returns where the first parser's latest turn is among the open requests.
    fn turn(&self) -> Option<usize> {
        self.open.partition_point(|open| open.key.0 < PLAIN).checked_sub(1)
    }

    /// Handles the second parser's events. `record` is the one that their chunk begins with.
    fn report(
        &mut self,
        events: Vec<Event>,
        call: Option<&Call>,
        record: Option<&Record>,
        shared: &mut Shared,
        context: &mut Context,
    ) {
        self.tls.iter_mut().for_each(|tls| tls.is_reporting = true);
        for mut event in events {
            let (Event::Began { key, .. }
            | Event::Named(key, _)
            | Event::Answering(key)
            | Event::Ended(key, _)
            | Event::Dropped(key)) = &mut event;
            key.0 |= PLAIN;
            let Event::Began { key, side, offset } = event else {
                shared.events.push(event);
                continue;
            };
            if !shared.events.is_empty() {
                self.handle_events(call, shared, context);
            }
            if !self.take_over(key, side, shared, context) {
                shared.events.push(event);
                self.handle_events(first_call(offset, record, call).as_ref(), shared, context);
            }
        }
        self.handle_events(call, shared, context);
        self.tls.iter_mut().for_each(|tls| tls.is_reporting = false);
    }

    /// Gives a new request the entry of the turn that it is in. Returns false if it needs its own.
    fn take_over(
        &mut self,
        key: Key,
        side: Side,
        shared: &mut Shared,
        context: &mut Context,
    ) -> bool {
        let Some(turn) = self.turn().and_then(|index| self.open.remove(index)) else {
            return false;
        };
        match shared.ledger.get_mut(turn.id) {
            Some(entry) if entry.row.side == side && entry.answered.is_none() => {
                entry.row.name = None;
                self.open.push_back(Open { key, ..turn });
                true
            }
            _ => {
                end(turn.id, None, None, shared, context);
                false
            }
        }
    }

    /// Cuts the named requests, since plaintext has passed unseen.
    fn lose_plaintext(&mut self, shared: &mut Shared, context: &mut Context) {
        let Some(tls) = &mut self.tls else { return };
        let Some(parser) = &mut tls.parser else { return };
        let mut events = Vec::new();
        parser.lose(&mut events);
        for stream in &mut tls.streams {
            stream.unexplained = 0;
            stream.records.clear();
        }
        // They are only known to have been open while the plaintext was still seen.
        let seen_until = std::mem::replace(&mut tls.explained_at, context.now).min(self.used_at);
        let used_at = std::mem::replace(&mut self.used_at, seen_until);
        self.report(events, None, None, shared, context);
        self.used_at = used_at;
    }

    /// Tells the parser of the directions that are closed. A write's plaintext can come after the
    /// peer's reset, so it is awaited until the socket is gone.
    fn close_plaintext(&mut self, call: Option<&Call>, shared: &mut Shared, context: &mut Context) {
        let is_gone = self.is_closed();
        for direction in DIRECTIONS {
            let Some(Tls { streams, parser: Some(parser), .. }) = self.tls.as_deref_mut() else {
                return;
            };
            let stream = &mut streams[direction as usize];
            let carries_answers =
                (self.description.side == Side::Server) == (direction == Direction::Sent);
            if stream.is_closing && (!stream.may_hide_plaintext() || !carries_answers) {
                let mut events = Vec::new();
                stream.is_closing = false;
                parser.close(direction, &mut events);
                self.report(events, call, None, shared, context);
            } else if stream.is_closing && is_gone {
                self.lose_plaintext(shared, context);
            }
        }
    }

    /// Corrects how a named request would end, if its answer may have passed unseen.
    pub(super) fn as_far_as_seen(
        &self,
        (id, outcome, ts): (RequestId, Outcome, Nanos),
    ) -> (RequestId, Outcome, Nanos) {
        match &self.tls {
            Some(tls) if tls.streams.iter().any(Stream::may_hide_plaintext) => {
                (id, Outcome { ended: RequestEnded::Cut, ..outcome }, ts.min(tls.explained_at))
            }
            _ => (id, outcome, ts),
        }
    }

    pub(super) fn expire_plaintext(&mut self, shared: &mut Shared, context: &mut Context) {
        let Some(tls) = &mut self.tls else { return };
        if !tls.misses_plaintext() {
            let mut events = Vec::new();
            tls.parser.iter_mut().for_each(|parser| parser.expire(context.now, &mut events));
            self.report(events, None, None, shared, context);
        } else if context.now - tls.explained_at.max(self.used_at) > PATIENCE {
            self.lose_plaintext(shared, context);
        }
    }
}

/// Returns the call that moved a request's first byte, which is `offset` bytes into the plaintext of
/// the `record`. Both ends see the same records, so they agree on the position that this gives it.
fn first_call(offset: i64, record: Option<&Record>, latest: Option<&Call>) -> Option<Call> {
    if let Some(record) = record.filter(|_| (0..MAX_PLAINTEXT.into()).contains(&offset)) {
        return Some(Call::Transfer(record.transfer, record.caller));
    }
    let &Call::Transfer(transfer, caller) = latest? else { return None };
    // The position is not known, so it gets one that lies behind and differs between the two ends.
    let behind = 1 + u32::from(transfer.has(Transfer::SENT));
    let position = transfer.position.wrapping_sub(behind).wrapping_sub(offset as u32);
    Some(Call::Transfer(
        Transfer { position, arrived_at: transfer.last_arrived_at, ..transfer },
        caller,
    ))
}
