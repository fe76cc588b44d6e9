//! Times requests by who is sending. A request is the client's bytes up to the server's, and its
//! answer is the server's up to the client's next.

use tracer_format::schema::{Name, Nanos, Protocol, RequestEnded};

use super::websocket::Walker;
use crate::party::Party;
use crate::reporter::{Reporter, Request};
use crate::wire::Input;
use crate::{Naming, Progress};

const SILENCE: Nanos = 1_000_000_000;
/// How long an answer is awaited after what may have been only a session ticket.
const SILENCE_AFTER_TICKET: Nanos = 60 * SILENCE;
/// An unanswered last message of at most this size is a goodbye, such as `QUIT`.
const MAX_GOODBYE: u64 = 12;
const MAX_TLS_GOODBYE: u64 = 40;
/// The two padded alerts with which Java closes a TLS connection.
const JAVA_GOODBYE: u64 = 80;
/// After so many turns of WebSocket frames in a row, the connection is taken for a WebSocket.
const WEBSOCKET_TURNS: u8 = 3;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Content {
    #[default]
    Data,
    /// The server's first record after the handshake.
    DataOrTicket,
    /// A session ticket, which shows that the record before it was one too.
    Ticket,
    /// Part of a handshake, or an alert.
    Control,
}

/// Some bytes in a row from one side.
pub struct Piece {
    pub at: u64,
    pub length: u64,
    pub content: Content,
    /// It is the rest of a record, so no request begins with it.
    pub continues: bool,
}

#[derive(Default)]
struct Turn {
    at: u64,
    answered_at: Option<Nanos>,
    may_be_ticket: bool,
    /// It is the end of a known protocol's request.
    is_fragment: bool,
    frames: [Walker; 2],
}

pub struct Turns {
    service: Name,
    current: Option<Request<Turn>>,
    /// The turn before, while the current one may yet show that both belong to a known protocol.
    previous: Option<Request<Turn>>,
    begun: u8,
    is_tls: bool,
    has_answered: bool,
    websocket_turns: u8,
}

impl Turns {
    pub fn new(service: Name) -> Self {
        let (current, previous) = (None, None);
        let (is_tls, has_answered) = (false, false);
        Self { service, current, previous, begun: 0, is_tls, has_answered, websocket_turns: 0 }
    }

    pub fn add_plain(&mut self, from: Party, input: &mut Input, out: &mut Reporter) {
        let (at, length) = (input.at, input.len());
        self.add(from, Piece { at, length, content: Content::Data, continues: false }, out);
        if let Some(Request { detail: turn, .. }) = &mut self.current {
            turn.frames[from as usize].read(from, *input);
        }
        input.skip_all();
    }

    /// Says that the server speaks a protocol that we know. A first turn was then only the end of
    /// a request.
    pub fn note_known_answer(&mut self) {
        if let Some(request) = &mut self.current {
            request.detail.is_fragment |= self.begun == 1;
        }
    }

    pub fn add(&mut self, from: Party, piece: Piece, out: &mut Reporter) {
        if piece.content == Content::Control {
            self.has_answered |= from == Party::Server;
            return out.drop_tentative();
        }
        let is_answered = self.current.as_ref().is_none_or(|it| it.detail.answered_at.is_some());
        if from == Party::Client && is_answered && !piece.continues {
            self.settle(out);
            let mut request = out.begin(piece.at, Turn { at: piece.at, ..Turn::default() });
            request.is_sure = true;
            out.name(&mut request, Naming::plain(Protocol::Unknown, self.service.clone()));
            self.previous = self.current.replace(request);
            self.begun = self.begun.saturating_add(1);
        }
        let Some(request) = &mut self.current else { return };
        if from == Party::Client {
            request.request_bytes += piece.length;
        } else if piece.content == Content::Ticket {
            (request.answer_bytes, request.detail.answered_at) = (0, None);
        } else {
            out.answer(request, piece.length);
            request.detail.answered_at = Some(out.ts);
            request.detail.may_be_ticket = piece.content == Content::DataOrTicket;
            self.has_answered = true;
        }
    }

    /// Ends the previous turn.
    pub fn settle(&mut self, out: &mut Reporter) {
        if let Some(request) = self.previous.take() {
            self.finish(request, RequestEnded::Response, out);
        }
    }

    fn finish(&mut self, request: Request<Turn>, ended: RequestEnded, out: &mut Reporter) {
        let is_websocket = request.detail.frames.iter().all(Walker::is_whole);
        if self.gets_row(&request) {
            out.end(request, ended);
        } else {
            out.discard(request);
        }
        self.websocket_turns =
            if is_websocket { self.websocket_turns.saturating_add(1) } else { 0 };
    }

    fn gets_row(&self, request: &Request<Turn>) -> bool {
        let Turn { answered_at, is_fragment, frames, .. } = &request.detail;
        let max_goodbye = if self.is_tls { MAX_TLS_GOODBYE } else { MAX_GOODBYE };
        match answered_at {
            Some(_) => !is_fragment && !frames.iter().all(Walker::is_whole),
            None => {
                self.has_answered
                    && request.request_bytes > max_goodbye
                    && !(self.is_tls && request.request_bytes == JAVA_GOODBYE)
                    && !(self.websocket_turns > 0 && frames[Party::Client as usize].is_whole())
            }
        }
    }

    pub fn is_websocket(&self) -> bool {
        self.websocket_turns >= WEBSOCKET_TURNS
    }

    /// Drops the open turns. One that began at `handed_over` is left for a parser to claim.
    pub fn abandon(&mut self, handed_over: Option<u64>, out: &mut Reporter) {
        for request in [self.previous.take(), self.current.take()].into_iter().flatten() {
            match handed_over.filter(|&at| at == request.detail.at) {
                Some(at) => out.hand_over(request.with(()), at),
                None => out.discard(request),
            }
        }
        self.begun = 0;
    }

    /// Takes back the `held` bytes at `at`, which have turned out to begin a TLS record.
    pub fn begin_tls(&mut self, from: Party, at: u64, held: u64, out: &mut Reporter) {
        self.is_tls = true;
        self.settle(out);
        if from == Party::Client && self.current.as_ref().is_some_and(|it| it.detail.at == at) {
            self.abandon(Some(at), out);
        } else if let Some(request) = &mut self.current {
            let bytes = match from {
                Party::Client => &mut request.request_bytes,
                Party::Server => &mut request.answer_bytes,
            };
            *bytes = bytes.saturating_sub(held);
        }
    }

    fn end_current(&mut self, ended: RequestEnded, out: &mut Reporter) {
        self.settle(out);
        if let Some(request) = self.current.take() {
            self.finish(request, ended, out);
        }
    }

    pub fn lose(&mut self, out: &mut Reporter) {
        self.end_current(RequestEnded::Cut, out);
        out.drop_tentative();
        self.begun = 0;
    }

    pub fn close(&mut self, out: &mut Reporter) {
        let is_answered = self.current.as_ref().is_some_and(|it| it.detail.answered_at.is_some());
        let ended = if is_answered { RequestEnded::Response } else { RequestEnded::Closed };
        self.end_current(ended, out);
    }

    pub fn expire(&mut self, out: &mut Reporter) {
        let now = out.ts;
        let is_over = |request: &Request<Turn>| {
            let silence = if request.detail.may_be_ticket { SILENCE_AFTER_TICKET } else { SILENCE };
            request.detail.answered_at.is_some_and(|ts| now.saturating_sub(ts) >= silence)
        };
        if self.current.as_ref().is_some_and(is_over) {
            self.end_current(RequestEnded::Response, out);
        } else if self.previous.as_ref().is_some_and(is_over) {
            self.settle(out);
        }
    }

    pub fn progress(&self) -> Vec<Progress> {
        let turns = self.previous.iter().chain(&self.current).filter(|it| self.gets_row(it));
        let progress = |request: &Request<Turn>| match request.detail.answered_at {
            Some(_) => request.progress(RequestEnded::Response),
            None => request.progress(RequestEnded::Cut),
        };
        turns.filter_map(progress).collect()
    }
}
