//! Holds each request from its first byte until its row is final.
//!
//! A request that has ended lingers while a link to it may still be found, since a row cannot be
//! changed once it is made.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_format::schema::{AsyncId, Nanos, Protocol, Request, RequestEnded, RequestId, Side};
use tracer_protocols::Outcome;

use crate::records::{ProcessKey, ThreadKey};

/// A request lingers for at most this long, and at most this many do.
const LINGER: Nanos = 1_000_000_000;
const MAX_LINGERING: usize = 1 << 14;

/// How a request stands to those that its process serves.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// It is one of them.
    Served,
    /// It is a client's, and began while the process served some, or none.
    WhileServing,
    WhileIdle,
    /// Records were lost lately, or it is served no more.
    Unknown,
}

pub struct Entry {
    pub row: Request,
    pub socket: u64,
    pub thread: ThreadKey,
    pub process: ProcessKey,
    /// When the first and the latest part of the answer passed.
    pub answered: Option<[Nanos; 2]>,
    /// For a server, when its client had read the whole answer.
    pub answered_by: Option<Nanos>,
    pub target: Option<u64>,
    pub trace_id: Option<[u8; 16]>,
    /// For a client, the only request that its thread was serving when it began.
    pub served: Option<RequestId>,
    /// For a server, the async task that is counted as serving it.
    pub served_by: Option<AsyncId>,
    /// Its parent is from `by_task`, which may yet take that back.
    pub has_task_parent: bool,
    /// Another request has been open on its socket at the same time.
    pub shares_socket: bool,
    pub standing: Standing,
    pub is_encrypted: bool,
    pub awaits_peer: bool,
    pub awaits_parent: bool,
    /// When it ended. For a request that was cut, the last time at which it was known to be open.
    pub ended_at: Option<Nanos>,
}

impl Entry {
    pub fn is_server(&self) -> bool {
        self.row.side == Side::Server
    }

    /// Returns whether it may get no row, as bytes that are never answered do.
    fn is_tentative(&self) -> bool {
        let is_open = self.answered.is_none() && self.ended_at.is_none();
        is_open && self.row.protocol == Protocol::Unknown && !self.is_encrypted
    }

    /// Returns when the program read or wrote the request's first byte.
    pub fn handled_at(&self) -> Nanos {
        self.row.ts + self.row.queue_dur.unwrap_or(0)
    }

    /// Returns the row of the request, if it ends like this at `ts`.
    pub fn provisional_row(&self, outcome: Outcome, ts: Nanos) -> Request {
        let mut row = self.row.clone();
        row.otel_trace_id = self.trace_id.map(hex::encode);
        describe(&mut row, outcome);
        let end = end_of(&row, self.answered, ts);
        timed(row, self.answered, end)
    }

    pub fn end(&mut self, outcome: Outcome, ts: Nanos) {
        describe(&mut self.row, outcome);
        self.ended_at = Some(end_of(&self.row, self.answered, ts));
    }
}

fn describe(row: &mut Request, outcome: Outcome) {
    let Outcome { ended, status, failed, request_bytes, answer_bytes } = outcome;
    let [request, answer] = [request_bytes, answer_bytes].map(|bytes| bytes as i64);
    (row.bytes_in, row.bytes_out) =
        if row.side == Side::Server { (request, answer) } else { (answer, request) };
    (row.ended, row.status) = (ended, status);
    row.failed = if ended == RequestEnded::Closed { Some(true) } else { failed };
}

fn end_of(row: &Request, answered: Option<[Nanos; 2]>, ts: Nanos) -> Nanos {
    answered.filter(|_| row.ended == RequestEnded::Response).map_or(ts, |[_, latest]| latest)
}

fn timed(mut row: Request, answered: Option<[Nanos; 2]>, end: Nanos) -> Request {
    let dur = (end - row.ts).max(row.queue_dur.unwrap_or(0));
    row.first_byte_dur = answered.map(|[first, _]| (first - row.ts).clamp(0, dur));
    match row.ended {
        RequestEnded::Response => row.dur = Some(dur),
        RequestEnded::Closed => row.seen_dur = Some(dur),
        _ => (row.seen_dur, row.end_task_id, row.end_async_id) = (Some(dur), None, None),
    }
    row
}

pub struct Ledger {
    entries: FxHashMap<RequestId, Box<Entry>>,
    /// The requests that did not get their row as they ended, and when that was.
    lingering: VecDeque<(Nanos, RequestId)>,
    /// What turned out to be no request since the last flush, and may have been taken for a parent.
    discarded: FxHashSet<RequestId>,
    pub last_id: i64,
}

impl Ledger {
    pub fn after(last_id: i64) -> Self {
        let (entries, lingering, discarded) = Default::default();
        Self { entries, lingering, discarded, last_id }
    }

    pub fn next_id(&mut self) -> RequestId {
        self.last_id += 1;
        RequestId(self.last_id)
    }

    pub fn add(&mut self, entry: Entry) {
        self.entries.insert(entry.row.request_id, Box::new(entry));
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, id: RequestId) -> Option<&Entry> {
        self.entries.get(&id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: RequestId) -> Option<&mut Entry> {
        self.entries.get_mut(&id).map(Box::as_mut)
    }

    pub fn pair_mut(&mut self, ids: [RequestId; 2]) -> Option<[&mut Entry; 2]> {
        let [first, second] = self.entries.get_disjoint_mut(ids.each_ref());
        Some([first?, second?])
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().map(Box::as_ref)
    }

    /// Forgets what turned out to be no request.
    pub fn discard(&mut self, id: RequestId) {
        let Some(entry) = self.entries.remove(&id) else { return };
        if let Some(peer) = entry.row.peer_request_id.and_then(|peer| self.get_mut(peer)) {
            peer.row.peer_request_id = None;
        }
        if entry.is_server() {
            self.discarded.insert(id);
        }
    }

    /// Makes the row of a request that has just ended, or lets it linger.
    pub fn close(&mut self, id: RequestId, now: Nanos, rows: &mut Vec<Request>) {
        self.bound_server(id);
        if !self.settle(id, rows) {
            self.lingering.push_back((now, id));
        }
    }

    /// Has a client's request that was answered end its server's. A write is timed as it returns, which
    /// can be after the client has read it.
    pub fn bound_server(&mut self, id: RequestId) {
        let is_answered = |it: &&Entry| !it.is_server() && it.row.ended == RequestEnded::Response;
        let client = self.get(id).filter(is_answered);
        if let Some((peer, end)) = client.and_then(|it| it.row.peer_request_id.zip(it.ended_at))
            && let Some(server) = self.get_mut(peer)
        {
            server.answered_by = Some(end);
        }
    }

    /// Makes the request's row if it has ended and awaits no link. Returns whether it did.
    pub fn settle(&mut self, id: RequestId, rows: &mut Vec<Request>) -> bool {
        let is_final = self.get(id).is_some_and(|entry| {
            let links = [entry.row.peer_request_id, entry.row.parent_request_id];
            entry.ended_at.is_some()
                && !(entry.awaits_peer || entry.awaits_parent)
                && !links.into_iter().flatten().any(|link| self.is_unsure(link))
        });
        if is_final {
            self.emit(id, rows);
        }
        is_final
    }

    /// Returns whether a link to this request may lead to no row.
    fn is_unsure(&self, id: RequestId) -> bool {
        self.get(id).is_some_and(Entry::is_tentative) || self.discarded.contains(&id)
    }

    /// Makes the rows of the requests that have lingered for too long.
    pub fn expire(&mut self, now: Nanos, rows: &mut Vec<Request>) {
        while let Some(&(since, id)) = self.lingering.front()
            && (now - since > LINGER || self.lingering.len() > MAX_LINGERING)
        {
            self.lingering.pop_front();
            self.emit(id, rows);
        }
    }

    pub fn flush(&mut self, rows: &mut Vec<Request>) {
        for (_, id) in std::mem::take(&mut self.lingering) {
            self.emit(id, rows);
        }
        let discarded = std::mem::take(&mut self.discarded);
        for entry in self.entries.values_mut().filter(|_| !discarded.is_empty()) {
            entry.row.parent_request_id.take_if(|id| discarded.contains(id));
            entry.served.take_if(|id| discarded.contains(id));
        }
    }

    fn emit(&mut self, id: RequestId, rows: &mut Vec<Request>) {
        let Some(entry) = self.entries.remove(&id) else { return };
        let Entry { mut row, answered, answered_by, trace_id, ended_at, .. } = *entry;
        let end = ended_at.unwrap_or(row.ts).min(answered_by.unwrap_or(Nanos::MAX));
        row.otel_trace_id = trace_id.map(hex::encode);
        for link in [&mut row.peer_request_id, &mut row.parent_request_id] {
            link.take_if(|id| self.is_unsure(*id));
        }
        rows.push(timed(row, answered, end));
    }
}
