//! One end of a socket.

use tracer_format::schema::{Name, Nanos, Protocol};

use crate::dns::Datagrams;
use crate::party::Party;
use crate::reporter::{Ledger, Reporter};
use crate::session::{Next, Session};
use crate::unknown::Unknown;
use crate::wire::Input;
use crate::{Chunk, Direction, Event, Names, Progress, Socket};

/// No call moves more, and sums of such lengths do not overflow.
const MAX_HOLE: u64 = 1 << 36;

pub struct Connection {
    service: Name,
    ledger: Ledger,
    /// For each direction, how many bytes have passed.
    positions: [u64; 2],
    /// For each direction, whether more chunks of a call will come.
    in_call: [bool; 2],
    state: State,
}

enum State {
    Unknown(Box<Unknown>),
    Known(Session),
    Datagrams(Datagrams),
    /// It carries no more requests.
    Silent(Option<Protocol>),
}

impl Connection {
    /// The socket may be much older, and in the middle of a message.
    pub fn new(socket: Socket) -> Self {
        let state = match socket.is_datagram {
            true => State::Datagrams(Datagrams::default()),
            false => State::Unknown(Unknown::new(socket.service.clone(), true)),
        };
        let ledger = Ledger::new(socket.side.into());
        Self { service: socket.service, ledger, positions: [0; 2], in_call: [false; 2], state }
    }

    pub fn feed(&mut self, chunk: Chunk, names: &mut Names, events: &mut Vec<Event>) {
        let index = chunk.direction as usize;
        let mut input = Input {
            at: self.positions[index],
            skipped: chunk.skipped.min(MAX_HOLE),
            bytes: chunk.bytes,
            starts_call: !std::mem::replace(&mut self.in_call[index], !chunk.ends_call),
            ends_call: chunk.ends_call,
        };
        if input.is_empty() {
            return;
        }
        self.positions[index] += input.len();
        let out = &mut Reporter::new(&mut self.ledger, events, chunk.ts, input.at);
        while !input.is_empty() {
            let from = sender(out.ledger.side, chunk.direction);
            let Some(next) = self.state.feed(from, &mut input, names, out) else { break };
            self.state.switch(next, &self.service, names, out);
        }
        if matches!(&self.state, State::Known(session) if !session.is_searching()) {
            out.drop_tentative();
        }
        out.ledger.pairing.note_chunk(sender(out.ledger.side, chunk.direction), chunk.ts);
    }

    /// The next chunk is a write that was made while received bytes were unread.
    pub fn note_unread(&mut self) {
        self.ledger.pairing.has_unread = self.ledger.side == Party::Client;
    }

    /// So many bytes passed unseen, at some time since the latest chunk. Unless they lie within a body
    /// of a known length, this is as [`Self::lose`].
    pub fn missed(&mut self, direction: Direction, bytes: u64, events: &mut Vec<Event>) {
        let from = sender(self.ledger.side, direction);
        self.positions[direction as usize] += bytes.min(MAX_HOLE);
        let is_harmless = match &mut self.state {
            _ if bytes == 0 => true,
            State::Known(session) => bytes < MAX_HOLE && session.pass(from, bytes),
            _ => false,
        };
        if !is_harmless {
            self.lose(events);
        }
    }

    /// Calls were lost, in either direction. Every open request is cut, and no later answer is paired
    /// with a request unless that is sure.
    pub fn lose(&mut self, events: &mut Vec<Event>) {
        let out = &mut Reporter::new(&mut self.ledger, events, 0, 0);
        match &mut self.state {
            State::Unknown(unknown) => unknown.lose(out),
            State::Known(session) => session.lose(out),
            State::Datagrams(datagrams) => datagrams.lose(out),
            State::Silent(_) => {}
        }
        out.ledger.pairing.lose();
        self.in_call = [false; 2];
    }

    /// No more bytes will pass in that direction. That ends an answer that has no length, and closes
    /// the requests that can no longer be answered.
    pub fn close(&mut self, direction: Direction, events: &mut Vec<Event>) {
        self.shut(direction, false, events);
    }

    /// Works like [`Self::close`] after a reset, or when the reader has given up. An answer that has
    /// no length is then not whole.
    pub fn abort(&mut self, direction: Direction, events: &mut Vec<Event>) {
        self.shut(direction, true, events);
    }

    fn shut(&mut self, direction: Direction, is_aborted: bool, events: &mut Vec<Event>) {
        // A client that has shut down its own direction can still be answered.
        let ends_answers = sender(self.ledger.side, direction) == Party::Server;
        let out = &mut Reporter::new(&mut self.ledger, events, 0, 0);
        out.is_aborted = is_aborted;
        match &mut self.state {
            State::Datagrams(datagrams) => return datagrams.close(direction, out),
            _ if !ends_answers => return,
            State::Unknown(unknown) => unknown.close(out),
            State::Known(session) => session.close(out),
            State::Silent(_) => {}
        }
        out.drop_tentative();
    }

    /// Ends what only time can end: an answer in turns that has been followed by a second of
    /// silence, or a datagram that was never answered.
    pub fn expire(&mut self, now: Nanos, events: &mut Vec<Event>) {
        let out = &mut Reporter::new(&mut self.ledger, events, now, 0);
        match &mut self.state {
            State::Unknown(unknown) => unknown.expire(out),
            State::Known(session) => session.expire(out),
            State::Datagrams(datagrams) => datagrams.expire(out),
            State::Silent(_) => {}
        }
    }

    /// Returns the open requests that would get a row if the recording ended now. Each has been named.
    pub fn open(&self) -> Vec<Progress> {
        match &self.state {
            State::Unknown(unknown) => unknown.progress(),
            State::Known(session) => session.progress(),
            State::Datagrams(datagrams) => datagrams.progress(),
            State::Silent(_) => Vec::new(),
        }
    }

    /// Returns the protocol, once it is recognized.
    pub fn protocol(&self) -> Option<Protocol> {
        self.state.protocol()
    }

    /// Returns whether the bytes are those of TLS.
    pub fn is_tls(&self) -> bool {
        matches!(&self.state, State::Unknown(unknown) if unknown.is_tls())
    }

    /// Returns whether it will carry no more requests, as a WebSocket or a replication link.
    #[cfg(test)]
    pub fn is_silent(&self) -> bool {
        matches!(self.state, State::Silent(_))
    }

    /// Returns roughly how much memory the connection holds on the heap.
    pub fn heap_bytes(&self) -> usize {
        match &self.state {
            State::Unknown(unknown) => unknown.heap_bytes(),
            State::Known(session) => session.heap_bytes(),
            State::Datagrams(datagrams) => datagrams.heap_bytes(),
            State::Silent(_) => 0,
        }
    }
}

/// Returns who sends the bytes that pass in that direction at that end.
fn sender(end: Party, direction: Direction) -> Party {
    match (end, direction) {
        (Party::Client, Direction::Sent) | (Party::Server, Direction::Received) => Party::Client,
        _ => Party::Server,
    }
}

impl State {
    /// Reads all of the input, or returns what is to read the rest.
    fn feed(
        &mut self,
        from: Party,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Option<Next> {
        match self {
            Self::Known(session) => return session.feed(from, input, names, out),
            Self::Unknown(unknown) => return unknown.feed(from, input, out),
            Self::Datagrams(datagrams) => datagrams.feed(from, input, names, out),
            Self::Silent(_) => {}
        }
        None
    }

    fn switch(&mut self, next: Next, service: &Name, names: &mut Names, out: &mut Reporter) {
        if let Self::Known(session) = self {
            session.lose(out);
        }
        match next {
            Next::Parser(parser) => *self = Self::Known(Session::new(parser)),
            Next::Recognized { parser, from, at, held } => {
                *self = Self::Known(Session::new(parser));
                if let Some(next) = self.feed(from, &mut Input::replay(at, &held), names, out) {
                    self.switch(next, service, names, out);
                }
            }
            Next::Unknown => *self = Self::Unknown(Unknown::new(service.clone(), true)),
            Next::Opaque => *self = Self::Unknown(Unknown::new(service.clone(), false)),
            Next::Silent => *self = Self::Silent(self.protocol()),
        }
    }

    fn protocol(&self) -> Option<Protocol> {
        match self {
            Self::Unknown(_) => None,
            Self::Known(session) => Some(session.protocol()),
            Self::Datagrams(datagrams) => datagrams.protocol(),
            Self::Silent(protocol) => *protocol,
        }
    }
}
