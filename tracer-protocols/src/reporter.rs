//! Makes the events of a connection, in the order that [`Event`] promises.

use tracer_format::schema::{Name, Nanos, Protocol, RequestEnded};

use crate::pairing::Pairing;
use crate::party::Party;
use crate::{Event, Key, Naming, Outcome, Progress};

#[derive(Clone)]
pub struct Status {
    pub name: Name,
    pub failed: bool,
}

/// An open request, with what its protocol keeps of it.
pub struct Request<T = ()> {
    /// `None` if it only holds the place of an answer, and gets no row.
    pub key: Option<Key>,
    pub is_named: bool,
    /// When it began, no request was open that we did not know of.
    pub is_sure: bool,
    pub status: Option<Status>,
    pub request_bytes: u64,
    pub answer_bytes: u64,
    pub detail: T,
}

impl<T> Request<T> {
    pub fn placeholder(detail: T) -> Self {
        Self {
            key: None,
            is_named: false,
            is_sure: true,
            status: None,
            request_bytes: 0,
            answer_bytes: 0,
            detail,
        }
    }

    pub fn with<U>(self, detail: U) -> Request<U> {
        let Self { key, is_named, is_sure, status, request_bytes, answer_bytes, .. } = self;
        Request { key, is_named, is_sure, status, request_bytes, answer_bytes, detail }
    }

    pub fn add_bytes(&mut self, from: Party, bytes: u64) {
        match from {
            Party::Client => self.request_bytes += bytes,
            Party::Server => self.answer_bytes += bytes,
        }
    }

    pub fn progress(&self, ended: RequestEnded) -> Option<Progress> {
        let key = self.key.filter(|_| self.is_named)?;
        Some(Progress { key, outcome: self.outcome(ended, None) })
    }

    fn outcome(&self, ended: RequestEnded, status: Option<Status>) -> Outcome {
        let status = status.filter(|_| ended != RequestEnded::Cut);
        Outcome {
            ended,
            failed: status.as_ref().map(|it| it.failed || ended == RequestEnded::Closed),
            status: status.map(|it| it.name),
            request_bytes: self.request_bytes,
            answer_bytes: self.answer_bytes,
        }
    }
}

/// What a connection keeps while its protocol changes.
pub struct Ledger {
    pub side: Party,
    pub pairing: Pairing,
    next_key: u64,
    /// A request that has begun, at that position, but that no parser has claimed yet.
    tentative: Option<(Key, u64)>,
    /// How often the parser has met garbage since it last saw a whole answer.
    pub faults: u8,
}

impl Ledger {
    pub fn new(side: Party) -> Self {
        Self { side, pairing: Pairing::default(), next_key: 0, tentative: None, faults: 0 }
    }
}

pub struct Reporter<'a> {
    pub ledger: &'a mut Ledger,
    events: &'a mut Vec<Event>,
    pub ts: Nanos,
    /// The position of the chunk in its stream.
    chunk_at: u64,
    answering: Option<Key>,
    /// The connection is being closed, and not by the end that was sending.
    pub is_aborted: bool,
}

impl<'a> Reporter<'a> {
    pub fn new(ledger: &'a mut Ledger, events: &'a mut Vec<Event>, ts: Nanos, at: u64) -> Self {
        Self { ledger, events, ts, chunk_at: at, answering: None, is_aborted: false }
    }

    /// Begins a request whose first byte is at that position.
    pub fn begin<T>(&mut self, at: u64, detail: T) -> Request<T> {
        let key = self.claim(at);
        let is_sure = self.ledger.pairing.is_sure();
        Request { key: Some(key), is_sure, ..Request::placeholder(detail) }
    }

    pub fn begin_datagram<T>(&mut self, side: Party, hash: i64, detail: T) -> Request<T> {
        Request { key: Some(self.new_key(side, hash)), ..Request::placeholder(detail) }
    }

    /// Begins what may turn out to be a request, so that it gets the time of its first byte.
    pub fn begin_tentatively(&mut self, at: u64) {
        self.ledger.tentative = Some((self.claim(at), at));
    }

    /// Lets the next request that begins at that position go on under this one's key.
    pub fn hand_over(&mut self, request: Request, at: u64) {
        self.drop_tentative();
        self.ledger.tentative = request.key.map(|key| (key, at));
    }

    pub fn drop_tentative(&mut self) {
        if let Some((key, _)) = self.ledger.tentative.take() {
            self.events.push(Event::Dropped(key));
        }
    }

    fn claim(&mut self, at: u64) -> Key {
        if let Some((key, _)) = self.ledger.tentative.take_if(|it| it.1 == at) {
            return key;
        }
        self.drop_tentative();
        self.new_key(self.ledger.side, at.wrapping_sub(self.chunk_at) as i64)
    }

    fn new_key(&mut self, side: Party, offset: i64) -> Key {
        let key = Key(self.ledger.next_key);
        self.ledger.next_key += 1;
        self.events.push(Event::Began { key, side: side.into(), offset });
        key
    }

    pub fn name<T>(&mut self, request: &mut Request<T>, naming: Naming) {
        if let Some(key) = request.key {
            request.is_named = true;
            self.events.push(Event::Named(key, naming));
        }
    }

    /// Returns whether the answer that is taken for this request's is that for sure.
    pub fn trusts<T>(&self, request: &Request<T>) -> bool {
        request.is_sure || !self.ledger.pairing.overlaps()
    }

    /// Says that the chunk has so many bytes of the request's answer.
    pub fn answer<T>(&mut self, request: &mut Request<T>, bytes: u64) {
        if let Some(key) = request.key.filter(|_| self.trusts(request)) {
            request.answer_bytes += bytes;
            if self.answering.replace(key) != Some(key) {
                self.events.push(Event::Answering(key));
            }
        }
    }

    pub fn end<T>(&mut self, mut request: Request<T>, ended: RequestEnded) {
        let Some(key) = request.key.filter(|_| request.is_named) else {
            return self.discard(request);
        };
        if ended == RequestEnded::Response {
            self.ledger.faults = 0;
        }
        let ended = if self.trusts(&request) { ended } else { RequestEnded::Cut };
        let status = request.status.take();
        self.events.push(Event::Ended(key, request.outcome(ended, status)));
    }

    pub fn discard<T>(&mut self, request: Request<T>) {
        self.events.extend(request.key.map(Event::Dropped));
    }
}

impl Naming {
    pub(crate) fn plain(protocol: Protocol, name: Name) -> Self {
        Self { protocol, name, trace_id: None, target: None, open_ended: false }
    }
}
