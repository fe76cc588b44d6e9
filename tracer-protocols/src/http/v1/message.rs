//! Finds the parts of one side's HTTP/1 messages. It holds at most the beginning of one line, so a
//! head costs no memory however long it is.

use std::borrow::Cow;

use crate::http::{MAX_TARGET, is_event_stream, starts_with_ignoring_case};
use crate::names::trace_id;
use crate::session::Stop;
use crate::wire::{Input, Lines, number};

pub const MAX_START_LINE: usize = MAX_TARGET + 32;
const MAX_HEADER_LINE: usize = 128;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Part {
    #[default]
    StartLine,
    Headers,
    Body(u64),
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
    UntilClose,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Upgrade {
    #[default]
    Other,
    WebSocket,
    Http2,
}

/// What matters of a message's headers.
#[derive(Default)]
pub struct Head {
    length: Option<u64>,
    has_coding: bool,
    is_chunked: bool,
    pub expects_continue: bool,
    pub is_event_stream: bool,
    pub upgrade: Upgrade,
}

pub enum Step<'a> {
    More,
    StartLine(Cow<'a, [u8]>),
    TraceId([u8; 16]),
    /// The caller must go on with [`Message::begin_body`] or [`Message::restart`].
    EndOfHead,
    End,
}

#[derive(Default)]
pub struct Message {
    pub part: Part,
    pub head: Head,
    pub lines: Lines,
}

impl Message {
    pub fn is_between(&self) -> bool {
        self.part == Part::StartLine && self.lines.is_between()
    }

    pub fn restart(&mut self) {
        *self = Self::default();
    }

    /// Returns whether there is a body. Without a length it has none, or runs until the close.
    pub fn begin_body(&mut self, may_run_until_close: bool) -> bool {
        self.part = match self.head.length.filter(|_| !self.head.has_coding) {
            _ if self.head.is_chunked => Part::ChunkSize,
            Some(length @ 1..) => Part::Body(length),
            None if may_run_until_close => Part::UntilClose,
            _ => Part::StartLine,
        };
        self.part != Part::StartLine
    }

    pub fn read<'a>(&mut self, input: &mut Input<'a>) -> Result<Step<'a>, Stop> {
        while !input.is_empty() {
            match self.part {
                Part::Body(left) | Part::Chunk(left) => {
                    self.part = match (self.part, left - input.skip(left)) {
                        (Part::Body(_), 0) => return Ok(self.end()),
                        (Part::Body(_), left) => Part::Body(left),
                        (_, 0) => Part::ChunkEnd,
                        (_, left) => Part::Chunk(left),
                    }
                }
                Part::UntilClose => _ = input.skip_all(),
                // The line break after a chunk has a known length too.
                Part::ChunkEnd if input.skipped >= 2 && self.lines.is_between() => {
                    input.skip(2);
                    self.part = Part::ChunkSize;
                }
                Part::StartLine => {
                    let Some(line) = self.lines.read(input, MAX_START_LINE)? else { break };
                    (self.part, self.head) = (Part::Headers, Head::default());
                    return Ok(Step::StartLine(line));
                }
                _ => {
                    let Some(line) = self.lines.read(input, MAX_HEADER_LINE)? else { break };
                    if let Some(step) = self.line(&line)? {
                        return Ok(step);
                    }
                }
            }
        }
        Ok(Step::More)
    }

    fn end(&mut self) -> Step<'static> {
        self.part = Part::StartLine;
        Step::End
    }

    fn line(&mut self, line: &[u8]) -> Result<Option<Step<'static>>, Stop> {
        match (self.part, line) {
            (Part::Headers, []) => return Ok(Some(Step::EndOfHead)),
            (Part::Headers, _) => return self.head.header(line),
            (Part::Trailers, []) => return Ok(Some(self.end())),
            (Part::Trailers, _) => {}
            (Part::ChunkEnd, []) => self.part = Part::ChunkSize,
            (Part::ChunkSize, _) => {
                let size = line.split(|&byte| byte == b';').next().unwrap_or(line);
                self.part = match number(size.trim_ascii(), 16).ok_or(Stop::Garbage)? {
                    0 => Part::Trailers,
                    size => Part::Chunk(size),
                };
            }
            _ => return Err(Stop::Garbage),
        }
        Ok(None)
    }

    pub fn pass(&mut self, bytes: u64) -> bool {
        match &mut self.part {
            Part::Body(left) | Part::Chunk(left) if bytes < *left => *left -= bytes,
            _ => return false,
        }
        true
    }
}

impl Head {
    #[inline]
    fn header(&mut self, line: &[u8]) -> Result<Option<Step<'static>>, Stop> {
        // The colon's place rules out most names at once.
        let value = |name: &[u8]| {
            (line.get(name.len()) == Some(&b':') && starts_with_ignoring_case(line, name))
                .then(|| line[name.len() + 1..].trim_ascii())
        };
        if let Some(length) = value(b"content-length") {
            self.length = Some(number(length, 10).ok_or(Stop::Garbage)?);
        } else if let Some(kind) = value(b"content-type") {
            self.is_event_stream = is_event_stream(kind);
        } else if let Some(codings) = value(b"transfer-encoding") {
            let last = codings.rsplit(|&byte| byte == b',').next().unwrap_or(codings).trim_ascii();
            self.has_coding = !last.eq_ignore_ascii_case(b"identity");
            self.is_chunked = last.eq_ignore_ascii_case(b"chunked");
        } else if let Some(parent) = value(b"traceparent") {
            return Ok(trace_id(parent).map(Step::TraceId));
        } else if value(b"expect").is_some() {
            self.expects_continue = true;
        } else if let Some(protocol) = value(b"upgrade") {
            if protocol.eq_ignore_ascii_case(b"websocket") {
                self.upgrade = Upgrade::WebSocket;
            } else if protocol.eq_ignore_ascii_case(b"h2c") {
                self.upgrade = Upgrade::Http2;
            }
        }
        Ok(None)
    }
}
