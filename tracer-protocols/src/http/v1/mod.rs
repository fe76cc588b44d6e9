//! HTTP/1.0 and HTTP/1.1.

mod message;

use memchr::memchr;
use tracer_format::schema::{Protocol, RequestEnded};

use self::message::{MAX_START_LINE, Message, Part, Step, Upgrade};
use super::v2::Http2;
use super::{METHODS, Target, method, pathless_name, status};
use crate::party::Party;
use crate::queue::{Queue, Requests};
use crate::reporter::{Reporter, Request};
use crate::session::{Ending, Next, Parser, Stop};
use crate::wire::{Cursor, Input, Mismatch, Verdict, WINDOW, hash, number, require};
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

impl Http1 {
    fn request_line(&mut self, line: &[u8], names: &mut Names) -> Result<(), Stop> {
        let (word, rest) = line.split_at(memchr(b' ', line).ok_or(Stop::Garbage)?);
        let target =
            match rest[1..].strip_suffix(b" HTTP/1.1").or(rest[1..].strip_suffix(b" HTTP/1.0")) {
                Some(target) => target,
                None if line.len() >= MAX_START_LINE - 1 => &rest[1..],
                None => return Err(Stop::Garbage),
            };
        if !word.iter().all(|&byte| byte.is_ascii_uppercase() || b"-_".contains(&byte)) {
            return Err(Stop::Garbage);
        }
        if let Some(Request { detail, .. }) = self.open.back_mut() {
            (detail.method, detail.target) = (method(word), Some(Target::new(target, names)));
        }
        Ok(())
    }

    fn read_request(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        let at = input.at;
        let step = self.request.read(input);
        self.open.sent(input.at - at);
        match step {
            Ok(Step::StartLine(line)) => self.request_line(&line, names)?,
            Ok(Step::TraceId(id)) => {
                if let Some(request) = self.open.back_mut() {
                    (request.detail.trace_id, request.is_named) = (Some(id), false);
                }
            }
            Ok(Step::EndOfHead) => {
                self.request.begin_body(false);
                self.announce_newest(names, out);
            }
            Ok(Step::More | Step::End) => {}
            Err(Stop::Hole) if self.request.lines.held().len() == MAX_START_LINE => {
                let lines = std::mem::take(&mut self.request.lines);
                self.request_line(lines.held(), names)?;
                return Err(Stop::Hole);
            }
            Err(stop) => return Err(stop),
        }
        Ok(())
    }

    fn announce_newest(&mut self, names: &mut Names, out: &mut Reporter) {
        if let Some(request) = self.open.back_mut().filter(|it| !it.is_named) {
            request.announce(names, out);
        }
    }

    fn end_of_head(&mut self, names: &mut Names, out: &mut Reporter) -> Result<(), Stop> {
        let code = self.code;
        if code < 200 && code != 101 {
            self.answer.restart();
            self.request.head.expects_continue &= code != 100;
            return Ok(());
        }
        let Some(request) = self.open.front_mut() else { return Err(Stop::Garbage) };
        let is_trusted = out.trusts(request);
        let Exchange { method, target, is_event_stream, .. } = &mut request.detail;
        let method = *method;
        let is_renamed =
            is_trusted && target.as_mut().is_some_and(|it| it.note_status(code, method, names));
        *is_event_stream = is_trusted && self.answer.head.is_event_stream;
        if is_renamed || *is_event_stream {
            request.announce(names, out);
        }
        let next = match (code, self.answer.head.upgrade) {
            (101, Upgrade::Http2) => {
                let first = self.open.take_oldest();
                return Err(Stop::Switch(Next::Parser(Box::new(Http2::new(first)))));
            }
            (101, Upgrade::WebSocket) => Some(Next::Silent),
            (101, Upgrade::Other) => Some(Next::Opaque),
            (200..300, _) if method == "CONNECT" => Some(Next::Opaque),
            _ => None,
        };
        request.status = status(code, names);
        let is_bodiless = next.is_some() || method == "HEAD" || matches!(code, 204 | 304);
        if is_bodiless || !self.answer.begin_body(true) {
            self.end_of_answer(out);
        }
        next.map_or(Ok(()), |next| Err(Stop::Switch(next)))
    }

    fn end_of_answer(&mut self, out: &mut Reporter) {
        self.answer.restart();
        self.open.end(0, RequestEnded::Response, out);
        self.may_skip_body = self.open.is_empty()
            && self.request.head.expects_continue
            && !self.request.is_between();
    }
}

fn status_code(line: &[u8]) -> Option<u16> {
    match line.strip_prefix(b"HTTP/1.")? {
        [_, b' ', code @ ..] if matches!(code.get(3), None | Some(b' ')) => {
            number(code.get(..3)?, 10).filter(|&code| code >= 100).map(|code| code as u16)
        }
        _ => None,
    }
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
            self.open.answered(input.at - at, out);
            match step? {
                Step::StartLine(line) => self.code = status_code(&line).ok_or(Stop::Garbage)?,
                Step::EndOfHead => self.end_of_head(names, out)?,
                Step::End => self.end_of_answer(out),
                Step::More | Step::TraceId(_) => {}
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
        if self.answer.part == Part::UntilClose {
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
