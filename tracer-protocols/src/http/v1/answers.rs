//! The server's messages.

use tracer_format::schema::RequestEnded;

use super::message::Upgrade;
use super::{Exchange, Http1};
use crate::Names;
use crate::http::status;
use crate::http::v2::Http2;
use crate::queue::Requests;
use crate::reporter::Reporter;
use crate::session::{Next, Stop};
use crate::wire::number;

impl Http1 {
    pub(super) fn end_of_head(
        &mut self,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        let code = self.code;
        if is_interim(code) {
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

    pub(super) fn end_of_answer(&mut self, out: &mut Reporter) {
        self.answer.restart();
        self.open.end(0, RequestEnded::Response, out);
        self.may_skip_body = self.open.is_empty()
            && self.request.head.expects_continue
            && !self.request.is_between();
    }
}

pub fn is_interim(code: u16) -> bool {
    code < 200 && code != 101
}

pub fn status_code(line: &[u8]) -> Option<u16> {
    match line.strip_prefix(b"HTTP/1.")? {
        [_, b' ', code @ ..] if matches!(code.get(3), None | Some(b' ')) => {
            number(code.get(..3)?, 10).filter(|&code| code >= 100).map(|code| code as u16)
        }
        _ => None,
    }
}
