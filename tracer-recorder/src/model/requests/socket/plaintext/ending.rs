//! Ends the named requests of a TLS socket when it closes, or when plaintext has passed unseen.

use tracer_format::schema::{Nanos, RequestEnded, RequestId, Side};
use tracer_protocols::{Direction, Outcome};

use super::{DIRECTIONS, Stream, Tls};
use crate::model::requests::order::Call;
use crate::model::requests::socket::{Context, Shared, Socket};

/// How long ciphertext may wait for its plaintext.
const PATIENCE: Nanos = 1_000_000_000;

impl Socket {
    /// Cuts the named requests, since plaintext has passed unseen.
    pub(super) fn lose_plaintext(&mut self, shared: &mut Shared, context: &mut Context) {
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
    pub(super) fn close_plaintext(
        &mut self,
        call: Option<&Call>,
        shared: &mut Shared,
        context: &mut Context,
    ) {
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
    pub(in crate::model::requests::socket) fn as_far_as_seen(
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

    pub(in crate::model::requests::socket) fn expire_plaintext(
        &mut self,
        shared: &mut Shared,
        context: &mut Context,
    ) {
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
