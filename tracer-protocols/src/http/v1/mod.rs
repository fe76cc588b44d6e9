//! HTTP/1.0 and HTTP/1.1.

mod answers;
mod message;
mod requests;

use tracer_format::schema::{Protocol, RequestEnded};

use self::answers::{is_interim, status_code};
use self::message::{Message, Part, Step};
use super::{METHODS, Target, pathless_name};
use crate::party::Party;
use crate::queue::{Queue, Requests};
use crate::reporter::{Reporter, Request};
use crate::session::{Ending, Parser, Stop};
use crate::wire::{Cursor, Input, Mismatch, Verdict, WINDOW, hash, require};
use crate::{Names, Naming};

pub fn is_request(bytes: &[u8]) -> Verdict {
    let mut cursor = Cursor(bytes);
    let word = cursor.run(10, |byte| byte.is_ascii_uppercase())?;
    require(METHODS.iter().any(|method| method.as_bytes() == word))?;
    cursor.expect(b" ")?;
    let first = *cursor.0.first().ok_or(Mismatch::TooShort)?;
    require(b"/*h".contains(&first) || word == b"CONNECT")?;
    let version = |mut cursor: Cursor| {
        cursor.run(WINDOW, |byte| byte > b' ')?;
        cursor.expect(b" HTTP/1.")
    };
    match version(cursor) {
        Err(Mismatch::TooShort) if bytes.len() >= WINDOW => Ok(()),
        verdict => verdict,
    }
}

#[derive(Default)]
pub struct Exchange {
    method: &'static str,
    target: Option<Target>,
    trace_id: Option<[u8; 16]>,
    is_event_stream: bool,
}

impl Request<Exchange> {
    fn announce(&mut self, names: &mut Names, out: &mut Reporter) {
        let Exchange { method, target: Some(target), trace_id, is_event_stream } = &self.detail
        else {
            return;
        };
        let naming = Naming {
            protocol: Protocol::Http,
            name: match &target.route {
                Some(route) => names.paths.name(route, method),
                None => pathless_name(method, names),
            },
            trace_id: *trace_id,
            target: Some(hash((*method, target.hash))),
            open_ended: *is_event_stream || target.watches,
        };
        out.name(self, naming);
    }
}

#[derive(Default)]
pub struct Http1 {
    open: Queue<Exchange>,
    request: Message,
    answer: Message,
    /// The status of the answer that is being read.
    code: u16,
    /// The client was refused before it sent its body, and may never send it.
    may_skip_body: bool,
}

impl Parser for Http1 {
    fn protocol(&self) -> Protocol {
        Protocol::Http
    }

    fn read_requests(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        if std::mem::take(&mut self.may_skip_body) {
            return Err(Stop::Hole);
        }
        let mut result = Ok(());
        while !input.is_empty() && result.is_ok() {
            if self.request.is_between() {
                match input.peek().ok_or(Stop::Hole)? {
                    b'\r' | b'\n' => {
                        input.skip(1);
                        continue;
                    }
                    b'A'..=b'Z' => self.open.begin(input.at, Exchange::default(), out),
                    _ => return Err(Stop::Garbage),
                }
            }
            result = self.read_request(input, names, out);
        }
        // The rest of the head may never be seen.
        self.announce_newest(names, out);
        result
    }

    fn read_answers(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        while !input.is_empty() {
            if self.answer.is_between() {
                match input.peek() {
                    Some(b'\r' | b'\n') => {
                        input.skip(1);
                        continue;
                    }
                    Some(b'H') if self.open.is_empty() => {
                        // Whether it has a body depends on its request.
                        out.ledger.pairing.note_stray();
                        return Err(Stop::Garbage);
                    }
                    Some(b'H') | None => {}
                    Some(_) => return Err(Stop::Garbage),
                }
            }
            let at = input.at;
            let step = self.answer.read(input);
            if let Ok(Step::StartLine(line)) = &step {
                self.code = status_code(line).ok_or(Stop::Garbage)?;
            }
            // The answer has not begun with `100 Continue`, nor before its status shows what it is.
            let has_status = self.answer.part != Part::StartLine || matches!(step, Ok(Step::End));
            if has_status && !is_interim(self.code) {
                self.open.answered(input.at - at, out);
            } else if self.open.front().is_some_and(|request| out.trusts(request)) {
                self.open.add_bytes(Party::Server, input.at - at);
            }
            match step? {
                Step::EndOfHead => self.end_of_head(names, out)?,
                Step::End => self.end_of_answer(out),
                Step::StartLine(_) | Step::More | Step::TraceId(_) => {}
            }
        }
        Ok(())
    }

    fn recognizer(&self) -> Option<fn(&[u8]) -> Verdict> {
        Some(is_request)
    }

    fn restart(&mut self, from: Party) {
        match from {
            Party::Client => (self.request, self.may_skip_body) = Default::default(),
            Party::Server => self.answer.restart(),
        }
    }

    fn pass(&mut self, from: Party, bytes: u64) -> bool {
        if from == Party::Client { self.request.pass(bytes) } else { self.answer.pass(bytes) }
    }

    fn ending(&self) -> Option<Ending> {
        let is_chunked = !matches!(self.answer.part, Part::StartLine | Part::Headers);
        is_chunked.then_some(|tail, _, _| tail.ends_with(b"\r\n0\r\n\r\n") || tail == b"0\r\n\r\n")
    }

    fn close(&mut self, out: &mut Reporter) {
        if self.answer.part == Part::UntilClose && !out.is_aborted {
            self.end_of_answer(out);
        }
        self.open.end_all(RequestEnded::Closed, out);
    }

    fn requests(&self) -> &dyn Requests {
        &self.open
    }

    fn requests_mut(&mut self) -> &mut dyn Requests {
        &mut self.open
    }

    fn heap_bytes(&self) -> usize {
        self.request.lines.heap_bytes() + self.answer.lines.heap_bytes()
    }
}
