//! The server's messages.

use tracer_format::schema::RequestEnded;

use super::{HEADER, Last, Postgres, SUCCESS, Stage, body_length};
use crate::Names;
use crate::reporter::{Reporter, Status};
use crate::session::{Next, Stop};
use crate::wire::Input;

const KINDS: &[u8] = b"DCZT12E3nstINSAGHWdcRKVv";
/// The code comes after the severity, which is given twice.
const MAX_ERROR: usize = 96;

impl Postgres {
    pub(super) fn read_negotiation(&mut self, input: &mut Input) -> Result<(), Stop> {
        self.stage = Stage::Startup;
        match input.take(1) {
            b"N" => Ok(()),
            _ => Err(Stop::Switch(Next::Opaque)),
        }
    }

    pub(super) fn read_answer(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        let at = input.at;
        if self.answers.is_between() && skip_rows(input) {
            self.open.answered(input.at - at, out);
            return Ok(());
        }
        if self.answers.is_between() && !KINDS.contains(&input.peek().ok_or(Stop::Hole)?) {
            return Err(Stop::Garbage);
        }
        if !self.answers.in_body() && self.answers.read_header(input, HEADER)? {
            let wanted = match (self.answers.header[0], body_length(&self.answers.header[1..])?) {
                (b'Z', 0 | 2..) | (b'1' | b'2' | b'3' | b'n' | b's' | b'I', 1..) => {
                    return Err(Stop::Garbage);
                }
                (b'E' | b'Z', length) => (length, MAX_ERROR),
                (_, length) => (length, 0),
            };
            self.answers.expect_body(wanted.0, wanted.1);
        }
        let kind = self.answers.header[0];
        let body = self.answers.in_body().then(|| self.answers.read_body(input)).flatten();
        if kind == b'Z' {
            self.skip_to_sync(names, out);
        }
        // A notification is nobody's answer.
        if kind != b'A' {
            self.open.answered(input.at - at, out);
        }
        let Some(body) = body else { return Ok(()) };
        match kind {
            b'1' | b'2' | b'T' | b'n' | b'C' | b'I' | b's' => self.confirm(kind, names, out),
            b'E' => self.fail(&body, names),
            b'Z' => self.ready(*body == *b"I", names, out),
            // Replication has begun, and goes on for as long as the connection.
            b'W' => {
                if let Some(request) = self.open.front_mut() {
                    request.status = names.status(SUCCESS, false);
                }
                self.open.end(0, RequestEnded::Response, out);
                return Err(Stop::Switch(Next::Silent));
            }
            _ => {}
        }
        Ok(())
    }

    fn confirm(&mut self, kind: u8, names: &mut Names, out: &mut Reporter) {
        let Some(request) = self.open.front_mut() else { return out.ledger.pairing.doubt() };
        let step = &mut request.detail;
        if kind == b'1' {
            step.parsed = None;
        }
        step.unconfirmed = step.unconfirmed.saturating_sub(1);
        if step.last == Last::Execute && step.unconfirmed == 0 {
            request.status = names.status(SUCCESS, false);
            self.open.end(0, RequestEnded::Response, out);
        }
    }

    fn fail(&mut self, fields: &[u8], names: &mut Names) {
        let Some(request) = self.open.front_mut() else { return };
        request.status = error_status(fields, names);
        request.detail.has_failed = true;
        self.is_skipping = request.detail.last != Last::Query;
    }

    /// Ends the requests before the one that ReadyForQuery answers.
    fn skip_to_sync(&mut self, names: &mut Names, out: &mut Reporter) {
        while let Some(request) = self.open.front_mut() {
            let step = &request.detail;
            if let Some(id) = step.parsed.filter(|_| self.is_skipping) {
                self.statements.remove(id);
                self.statements.note_missed();
            }
            if self.is_skipping && !step.has_failed {
                request.status = names.status("SKIPPED", true);
                out.answer(request, 0);
            }
            match request.detail.last {
                Last::Sync | Last::Hidden => return,
                Last::Query if !self.is_skipping => return,
                _ if self.is_skipping => self.open.end(0, RequestEnded::Response, out),
                _ => {
                    self.open.end(0, RequestEnded::Cut, out);
                    out.ledger.pairing.doubt();
                }
            }
        }
    }

    fn ready(&mut self, is_idle: bool, names: &mut Names, out: &mut Reporter) {
        let was_skipping = std::mem::take(&mut self.is_skipping);
        let Some(request) = self.open.front_mut() else { return out.ledger.pairing.note_stray() };
        let mut ended = RequestEnded::Response;
        if !was_skipping && request.detail.last == Last::Sync && request.detail.unconfirmed > 0 {
            ended = RequestEnded::Cut;
            out.ledger.pairing.doubt();
        } else if !was_skipping && !request.detail.has_failed {
            request.status = names.status(SUCCESS, false);
        }
        self.open.end(0, ended, out);
        if self.open.is_empty() {
            out.ledger.pairing.note_end_of_batch();
            if is_idle {
                self.portals.clear();
            }
        }
    }
}

/// Passes whole rows, which are most of a large answer. Returns whether there were any.
fn skip_rows(input: &mut Input) -> bool {
    let mut rest = input.bytes;
    while let [b'D', a, b, c, d, ..] = *rest
        && let length @ 4.. = u32::from_be_bytes([a, b, c, d]) as usize
        && let Some(after) = rest.get(1 + length..)
    {
        rest = after;
    }
    input.skipped == 0 && input.skip((input.bytes.len() - rest.len()) as u64) > 0
}

fn error_status(fields: &[u8], names: &mut Names) -> Option<Status> {
    let is_code = |byte: &u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
    match fields.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(b"C")) {
        Some(code) if code.len() == 5 && code.iter().all(is_code) => names.error_status(code),
        _ => names.status("ERROR", true),
    }
}
