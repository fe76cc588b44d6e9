//! Puts one socket's records in the order of their causes, and finds the bytes that none accounts for.
//!
//! A write is recorded as it returns. By then a local peer may have answered, and another thread may
//! have read that answer. So a record that shows a write to be under way is held until the write's own.

use std::collections::VecDeque;

use tracer_format::schema::Nanos;
use tracer_protocols::Direction;

use super::caller::Caller;
use crate::records::{Shutdown, ThreadKey, Transfer, transport};

/// With this many records held, the write that they wait for is taken to be lost.
const MAX_HELD: usize = 64;

#[derive(Clone, Copy)]
pub enum Call {
    Transfer(Transfer, Caller),
    Shutdown(Shutdown, Option<Caller>),
}

impl Call {
    pub fn ts(&self) -> Nanos {
        (match self {
            Self::Transfer(transfer, _) => transfer.ts,
            Self::Shutdown(shutdown, _) => shutdown.ts,
        }) as Nanos
    }

    pub fn transfer(&self) -> Option<&Transfer> {
        match self {
            Self::Transfer(transfer, _) => Some(transfer),
            Self::Shutdown(..) => None,
        }
    }

    pub fn caller(&self) -> Option<&Caller> {
        match self {
            Self::Transfer(_, caller) => Some(caller),
            Self::Shutdown(_, caller) => caller.as_ref(),
        }
    }
}

/// What happened to a socket, in order.
pub enum Step<'a> {
    Call(&'a Call, &'a [u8]),
    /// So many bytes passed unseen, as through `splice` or a thread outside the scope.
    Missed(Direction, u32),
    Lost,
}

#[derive(Default)]
pub struct Order {
    /// Where each stream's next record should begin.
    pub sent: u32,
    received: u32,
    /// For a Unix socket, when the latest write that has a record reached the peer.
    delivered_at: u64,
    has_sent: bool,
    /// For a Unix socket, when the bytes of the latest read arrived, and those that a write has found
    /// gone since.
    read_arrival: u64,
    gone_arrival: Option<u64>,
    is_datagram: bool,
    is_shut_for_writes: bool,
    held: VecDeque<(Call, Box<[u8]>)>,
}

/// Returns how far `position` is ahead of `other`. Sequence numbers wrap around.
pub fn ahead(position: u32, other: u32) -> i32 {
    position.wrapping_sub(other) as i32
}

impl Order {
    /// Whatever came before the socket's `first` record is taken to be from before the recording.
    pub fn new(first: &Transfer) -> Self {
        let is_datagram = first.transport == transport::UDP;
        let mut order = Self { is_datagram, ..Self::default() };
        order.resume_at(first);
        order
    }

    /// Takes both streams to have got as far as this record says.
    fn resume_at(&mut self, transfer: &Transfer) {
        let Transfer { position, reverse, delivered_at, .. } = *transfer;
        (self.sent, self.received, self.delivered_at) = match direction(transfer) {
            Direction::Sent => (position, reverse, 0),
            Direction::Received => (reverse, position, delivered_at),
        };
        self.has_sent = false;
    }

    pub fn held(&self) -> impl Iterator<Item = &Call> {
        self.held.iter().map(|(call, _)| call)
    }

    pub fn accept(&mut self, mut call: Call, bytes: &[u8], each: &mut impl FnMut(Step)) {
        if self.is_datagram {
            if matches!(call, Call::Transfer(transfer, _) if transfer.has(Transfer::AFTER_LOSS)) {
                each(Step::Lost);
            }
            return each(Step::Call(&call, bytes));
        }
        let is_due = self.held.is_empty() && !self.awaits_write(&call);
        match &mut call {
            Call::Transfer(write, _) if write.has(Transfer::SENT) => {
                if write.has(Transfer::AFTER_LOSS) || ahead(write.position, self.sent) > 0 {
                    self.release(each);
                }
                // A request began before whatever has waited for it, but an answer ends as it returns.
                if !write.has(Transfer::ACCEPTED) {
                    write.ts = self.held().fold(write.ts, |ts, held| ts.min(held.ts() as u64));
                }
                self.apply(&call, bytes, each);
            }
            _ if is_due => self.apply(&call, bytes, each),
            _ => self.held.push_back((call, bytes.into())),
        }
        while let Some((call, _)) = self.held.front()
            && !self.awaits_write(call)
            && let Some((call, bytes)) = self.held.pop_front()
        {
            self.apply(&call, &bytes, each);
        }
        if self.held.len() >= MAX_HELD {
            self.release(each);
        }
    }

    /// Gives up on the writes that the held records wait for.
    pub fn release(&mut self, each: &mut impl FnMut(Step)) {
        for (call, bytes) in std::mem::take(&mut self.held) {
            if self.awaits_write(&call) {
                match &call {
                    Call::Transfer(read, _) if read.transport == transport::UNIX => {
                        self.delivered_at = read.delivered_at;
                        each(Step::Lost);
                    }
                    Call::Transfer(Transfer { reverse: sent, .. }, _)
                    | Call::Shutdown(Shutdown { sent, .. }, _) => {
                        self.skip_to(Direction::Sent, *sent, each)
                    }
                }
            }
            self.apply(&call, &bytes, each);
        }
    }

    fn awaits_write(&self, call: &Call) -> bool {
        // A FIN takes up a sequence number, which no write accounts for.
        let is_ahead = |sent| !self.is_shut_for_writes && ahead(sent, self.sent) > 0;
        match call {
            Call::Transfer(read, _) if read.has(Transfer::AFTER_LOSS) => false,
            Call::Transfer(read, _) if read.transport == transport::UNIX => {
                read.delivered_at > self.delivered_at
            }
            Call::Transfer(read, _) => is_ahead(read.reverse),
            // The write that the peer has refused is no answer.
            Call::Shutdown(shutdown, _) => {
                !shutdown.has(Shutdown::REFUSED) && is_ahead(shutdown.sent)
            }
        }
    }

    fn position(&mut self, direction: Direction) -> &mut u32 {
        match direction {
            Direction::Sent => &mut self.sent,
            Direction::Received => &mut self.received,
        }
    }

    fn skip_to(&mut self, direction: Direction, position: u32, each: &mut impl FnMut(Step)) {
        let expected = self.position(direction);
        let missing = ahead(position, *expected);
        if missing > 0 {
            *expected = position;
            each(Step::Missed(direction, missing as u32));
        }
    }

    fn apply(&mut self, call: &Call, bytes: &[u8], each: &mut impl FnMut(Step)) {
        match call {
            Call::Transfer(transfer, _) => {
                if transfer.has(Transfer::AFTER_LOSS) {
                    self.resume_at(transfer);
                    each(Step::Lost);
                }
                if transfer.transport == transport::UNIX && self.misses_read(transfer) {
                    each(Step::Lost);
                }
                if !self.advance(transfer, bytes, each) {
                    return each(Step::Lost);
                }
            }
            Call::Shutdown(shutdown, _) => {
                if shutdown.has(Shutdown::AFTER_LOSS) {
                    each(Step::Lost);
                }
                // Only the program's own call shows what it has read: a reset discards the rest.
                if shutdown.has(Shutdown::READS) && shutdown.key != ThreadKey::NONE {
                    self.skip_to(Direction::Received, shutdown.received, each);
                }
                self.is_shut_for_writes |= shutdown.has(Shutdown::WRITES);
            }
        }
        each(Step::Call(call, bytes));
    }

    /// Returns whether this is a read that shows an earlier one to have had no record.
    fn misses_read(&mut self, transfer: &Transfer) -> bool {
        let arrival = transfer.arrived_at;
        if direction(transfer) == Direction::Sent {
            let is_gone = arrival != 0 && arrival != self.read_arrival;
            self.gone_arrival = self.gone_arrival.or(is_gone.then_some(arrival));
            return false;
        }
        self.read_arrival = arrival;
        self.gone_arrival.take().is_some_and(|gone| gone != arrival)
    }

    /// Moves past the record's bytes. Returns false if what followed them has been handled already.
    fn advance(&mut self, transfer: &Transfer, bytes: &[u8], each: &mut impl FnMut(Step)) -> bool {
        let direction = direction(transfer);
        self.skip_to(direction, transfer.position, each);
        let expected = self.position(direction);
        let mut is_late = transfer.position != *expected;
        let end = end(transfer, bytes);
        if ahead(end, *expected) > 0 {
            *expected = end;
        }
        if direction == Direction::Sent {
            is_late |= !self.has_sent && (1..=self.delivered_at).contains(&transfer.delivered_at);
            (self.has_sent, self.delivered_at) =
                (true, self.delivered_at.max(transfer.delivered_at));
        }
        !is_late
    }
}

pub fn direction(transfer: &Transfer) -> Direction {
    if transfer.has(Transfer::SENT) { Direction::Sent } else { Direction::Received }
}

/// Returns the position after the record's bytes.
pub fn end(transfer: &Transfer, bytes: &[u8]) -> u32 {
    transfer.position.wrapping_add(transfer.skipped as u32).wrapping_add(bytes.len() as u32)
}
