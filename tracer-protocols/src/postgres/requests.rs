//! The client's messages.

use tracer_format::schema::{Name, Protocol, RequestEnded};

use super::recognize::{GSS_REQUEST, SSL_REQUEST};
use super::{HEADER, Last, Postgres, Stage, Step, body_length};
use crate::names::sql::{self, MAX_TEXT};
use crate::reporter::{Reporter, Request};
use crate::session::Stop;
use crate::statements::Statements;
use crate::wire::{Cursor, Input, hash};
use crate::{Names, Naming};

/// Room for the names of a portal and a statement.
const MAX_NAMES: usize = 160;

impl Postgres {
    pub(super) fn read_startup(
        &mut self,
        input: &mut Input,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        if !self.requests.in_body() {
            if !self.requests.read_header(input, 4)? {
                return Ok(());
            }
            self.requests.expect_body(body_length(&self.requests.header)?, 4);
        }
        match self.requests.read_body(input).map(|body| Cursor(&body).big_endian(4)) {
            None => {}
            Some(Ok(SSL_REQUEST | GSS_REQUEST)) => self.stage = Stage::Negotiation,
            Some(_) => {
                self.stage = Stage::Messages;
                self.await_ready(Last::Query, out);
            }
        }
        Ok(())
    }

    pub(super) fn read_request(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        let at = input.at;
        if self.requests.is_between() {
            self.begin_message(input.peek().ok_or(Stop::Hole)?, at, names, out)?;
        }
        if !self.requests.in_body() && self.requests.read_header(input, HEADER)? {
            let wanted = match self.requests.header[0] {
                b'Q' | b'P' => MAX_NAMES + MAX_TEXT,
                b'B' | b'D' | b'E' | b'C' => MAX_NAMES,
                _ => 0,
            };
            self.requests.expect_body(body_length(&self.requests.header[1..])?, wanted);
        }
        let body = self.requests.in_body().then(|| self.requests.read_body(input)).flatten();
        if self.is_counted {
            self.open.sent(input.at - at);
        }
        if let Some(body) = body {
            self.message(self.requests.header[0], Cursor(&body), names, out);
        }
        Ok(())
    }

    /// Decides, from its type, which request a message belongs to.
    fn begin_message(
        &mut self,
        kind: u8,
        at: u64,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        let last = self.open.back().map(|request| request.detail.last);
        let is_preparing = last == Some(Last::Preparation);
        self.is_counted = true;
        match kind {
            b'P' | b'B' | b'D' | b'E' => {
                if !is_preparing {
                    self.begin(at, Last::Preparation, out);
                }
                if let Some(request) = self.open.back_mut() {
                    request.detail.unconfirmed = request.detail.unconfirmed.saturating_add(1);
                }
            }
            b'Q' | b'F' => {
                self.end_preparation(Last::Execute, names, out);
                self.begin(at, Last::Query, out);
            }
            b'S' if is_preparing || last == Some(Last::Execute) => {
                self.end_preparation(Last::Sync, names, out);
                self.set_last(Last::Sync);
            }
            b'S' => self.await_ready(Last::Sync, out),
            // After a Bind, an Execute is still to come.
            b'H' if self.open.back().is_some_and(|request| !request.detail.has_bind) => {
                self.end_preparation(Last::Execute, names, out);
            }
            // The server ignores a Sync that came before the data of a COPY, and waits for another.
            b'c' | b'f' if last == Some(Last::Sync) => self.set_last(Last::Execute),
            b'H' | b'd' | b'c' | b'f' => {}
            b'C' | b'X' | b'p' => self.is_counted = is_preparing,
            _ => return Err(Stop::Garbage),
        }
        Ok(())
    }

    fn begin(&mut self, at: u64, last: Last, out: &mut Reporter) {
        self.note_overlap(out);
        let request = out.begin(at, Step { last, ..Step::default() });
        self.open.push_in_order(request, out);
    }

    /// Holds the place of a ReadyForQuery that ends no request.
    fn await_ready(&mut self, last: Last, out: &mut Reporter) {
        self.open.push_in_order(Request::placeholder(Step { last, ..Step::default() }), out);
    }

    fn note_overlap(&self, out: &mut Reporter) {
        let last = self.open.back().map(|request| request.detail.last);
        if last == Some(Last::Execute) {
            out.ledger.pairing.note_batch();
        }
        out.ledger.pairing.note_request(last.is_some_and(|last| last != Last::Execute));
    }

    fn set_last(&mut self, last: Last) {
        if let Some(request) = self.open.back_mut() {
            request.detail.last = last;
        }
    }

    /// Names the newest request, if no Execute will do so.
    fn end_preparation(&mut self, last: Last, names: &mut Names, out: &mut Reporter) {
        let Some(request) = self.open.back_mut().filter(|it| it.detail.last == Last::Preparation)
        else {
            return;
        };
        request.detail.last = last;
        if let Some(statement) = request.detail.statement.take() {
            announce(request, names.postgres.prefixed("PREPARE", &statement), out);
        }
        if last == Last::Execute && request.detail.unconfirmed == 0 && self.open.len() == 1 {
            self.open.end(0, RequestEnded::Response, out);
        }
    }

    fn message(&mut self, kind: u8, mut body: Cursor, names: &mut Names, out: &mut Reporter) {
        if kind == b'C' {
            let is_statement = body.byte() == Ok(b'S');
            let table = if is_statement { &mut self.statements } else { &mut self.portals };
            return match body.c_string() {
                Ok(name) => table.remove(hash(name)),
                Err(_) => table.clear(),
            };
        }
        // Its request may have been cut while it was being sent.
        let mut unused = Request::placeholder(Step::default());
        let request = self.open.back_mut().unwrap_or(&mut unused);
        let step = &mut request.detail;
        match kind {
            b'Q' => {
                let name = read_text(body, step, &mut self.statements, names);
                // These give the names of statements to others.
                let verb = name.as_bytes().first_chunk::<7>().map(|verb| verb.map(|it| it | 0x20));
                if matches!(verb.as_ref(), Some(b"prepare" | b"discard")) {
                    self.statements.clear();
                    self.statements.note_missed();
                }
                announce(request, name, out);
            }
            b'F' => announce(request, names.fixed("(function call)"), out),
            b'P' => {
                let Ok(id) = body.c_string().map(hash) else {
                    self.statements.clear();
                    return self.statements.note_missed();
                };
                let name = read_text(body, step, &mut self.statements, names);
                self.statements.insert(id, name.clone());
                (step.parsed, step.statement) = (Some(id), Some(name));
            }
            b'B' => {
                step.has_bind = true;
                let (Ok(portal), Ok(id)) = (body.c_string().map(hash), body.c_string().map(hash))
                else {
                    self.portals.clear();
                    return self.portals.note_missed();
                };
                let name = self.statements.name(id, names);
                self.portals.insert(portal, name.clone());
                step.statement = Some(name);
            }
            b'D' if step.statement.is_none() => {
                step.statement = Some(match (body.byte(), body.c_string()) {
                    (Ok(b'S'), Ok(name)) => self.statements.name(hash(name), names),
                    // No Bind came with it, so it is most likely one that DECLARE made.
                    _ => names.fixed("(cursor)"),
                });
            }
            b'E' => {
                let name = match body.c_string() {
                    Ok(portal) => self.portals.name(hash(portal), names),
                    Err(_) => names.fixed("(unknown statement)"),
                };
                (step.last, step.statement) = (Last::Execute, None);
                announce(request, name, out);
            }
            _ => {}
        }
    }
}

fn read_text(
    mut body: Cursor,
    step: &mut Step,
    statements: &mut Statements,
    names: &mut Names,
) -> Name {
    let (text, is_cut) = body.c_string().map_or((body.0, true), |text| (text, false));
    step.trace_id = sql::trace_id(text);
    deallocate(text, statements);
    names.postgres.name(text, is_cut)
}

/// Follows `DEALLOCATE`, which clients of libpq send in place of Close. PHP does so for each query.
fn deallocate(text: &[u8], statements: &mut Statements) {
    let Some((verb, rest)) = text.trim_ascii_start().split_first_chunk::<11>() else { return };
    if !verb.eq_ignore_ascii_case(b"DEALLOCATE ") {
        return;
    }
    let mut words = rest.split(|byte| b" ;\"".contains(byte)).filter(|word| !word.is_empty());
    match words.find(|word| !word.eq_ignore_ascii_case(b"PREPARE")) {
        Some(word) if word.eq_ignore_ascii_case(b"ALL") => statements.clear(),
        Some(word) => statements.remove(hash(word)),
        None => {}
    }
}

fn announce(request: &mut Request<Step>, name: Name, out: &mut Reporter) {
    let trace_id = request.detail.trace_id;
    out.name(request, Naming { trace_id, ..Naming::plain(Protocol::Postgres, name) });
}
