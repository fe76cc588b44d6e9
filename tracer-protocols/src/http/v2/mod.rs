//! HTTP/2, and gRPC on top of it.
//!
//! Streams have ids, so each direction finds its own way back after a gap, and nothing is in doubt
//! but the headers.

mod frame;
mod hpack;
mod stream;

use tracer_format::schema::{Nanos, Protocol, RequestEnded};

use self::frame::*;
pub use self::frame::{is_frame, is_preface, is_request};
use self::hpack::Table;
use self::stream::{Headers, MESSAGE_PREFIX, Stream};
use crate::Names;
use crate::party::Party;
use crate::queue::{Queue, Requests};
use crate::reporter::{Reporter, Request};
use crate::session::{Parser, Stop};
use crate::wire::{Cursor, Frames, Input, Mismatch, Sniffer, Verdict};

const MAX_BLOCK: usize = 32_768;
/// A stream whose end may have been in a hole is cut after so long a silence.
const SILENCE: Nanos = 30_000_000_000;

/// A block of headers that goes on in another frame.
struct Block {
    first: Frame,
    bytes: Vec<u8>,
    is_cut: bool,
}

#[derive(Default)]
struct Half {
    frames: Frames,
    table: Table,
    block: Option<Box<Block>>,
    /// Present while it is not known where the next frame begins.
    search: Option<Box<Sniffer>>,
}

pub struct Http2 {
    /// Sorted by id.
    open: Queue<Stream>,
    halves: [Half; 2],
    preface_left: u64,
    latest_stream: u32,
}

impl Default for Http2 {
    /// A connection that is joined at one of the client's frames.
    fn default() -> Self {
        let mut this = Self {
            open: Queue::default(),
            halves: Default::default(),
            preface_left: 0,
            latest_stream: 0,
        };
        this.restart(Party::Server);
        this
    }
}

impl Http2 {
    /// A connection whose preface comes next. The request that upgraded it is answered on stream 1.
    pub fn new(upgraded: Option<Request>) -> Self {
        let mut this = Self { preface_left: PREFACE.len() as u64, ..Self::default() };
        if let Some(request) = upgraded {
            this.open.push_back(Request { is_sure: true, ..request.with(Stream::new(1)) });
            this.halves[Party::Server as usize].search = None;
        }
        this
    }

    fn index(&self, stream: u32) -> Option<usize> {
        self.open.binary_search_by_key(&stream, |request| request.detail.id).ok()
    }

    fn read(&mut self, from: Party, input: &mut Input, names: &mut Names, out: &mut Reporter) {
        while !input.is_empty() {
            if self.halves[from as usize].search.is_some() {
                self.search(from, input, names, out);
            } else if self.read_frame(from, input, names, out).is_err() {
                self.restart(from);
                self.open.iter_mut().for_each(|request| request.note_gap(from, out.ts));
                input.starts_call = false;
            }
        }
    }

    /// Passes over the input, up to a frame.
    fn search(&mut self, from: Party, input: &mut Input, names: &mut Names, out: &mut Reporter) {
        let (latest, search) = (self.latest_stream, &mut self.halves[from as usize].search);
        let Some(sniffer) = search else { return };
        match sniffer.offer(input, |bytes| is_next_frame(bytes, latest)) {
            Ok(()) => {
                let Sniffer { held, at } = std::mem::take(&mut **sniffer);
                *search = None;
                return self.read(from, &mut Input::replay(at, &held), names, out);
            }
            Err(Mismatch::TooShort) => {
                input.skip_all();
                return;
            }
            Err(Mismatch::No) => {}
        }
        let is_tail = input.skipped > 0 && input.ends_call;
        let found = is_tail.then(|| find_last_frames(input.bytes, latest)).flatten();
        let passed = input.skip(found.map_or(u64::MAX, |at| input.skipped + at as u64));
        if found.is_some() {
            *search = None;
        }
        let is_alone = self.open.len() == 1;
        for request in self.open.iter_mut() {
            request.add_bytes(from, if is_alone { passed } else { 0 });
            request.note_gap(from, out.ts);
        }
    }

    fn read_frame(
        &mut self,
        from: Party,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        let half = &mut self.halves[from as usize];
        let mut at = input.at;
        if !half.frames.in_body() {
            if !half.frames.read_header(input, HEADER)? {
                return Ok(());
            }
            let frame = Frame::new(half.frames.header);
            if !frame.is_valid() || half.block.is_some() != (frame.kind == CONTINUATION) {
                return Err(Stop::Garbage);
            }
            let wanted = match frame.kind {
                HEADERS | PUSH_PROMISE | CONTINUATION => MAX_BLOCK,
                DATA | GOAWAY => MESSAGE_PREFIX + 1,
                _ => 0,
            };
            half.frames.expect_body(frame.length, wanted);
            at = input.at - HEADER as u64;
            let is_new = self.open.back().is_none_or(|last| last.detail.id < frame.stream);
            if from == Party::Client && frame.kind == HEADERS && frame.stream % 2 == 1 && is_new {
                let request = out.begin(at, Stream::new(frame.stream));
                self.open.push_with_id(request, out);
                self.latest_stream = frame.stream;
            }
        }
        let frame = Frame::new(half.frames.header);
        let body = half.frames.read_body(input);
        let index = self.index(frame.stream);
        if let Some(index) = index.filter(|_| matches!(frame.kind, DATA | HEADERS | CONTINUATION)) {
            let request = &mut self.open[index];
            if from == Party::Server {
                request.detail.hidden_at = None;
                request.note_time(out);
                out.answer(request, input.at - at);
            } else {
                request.request_bytes += input.at - at;
            }
        }
        let Some(body) = body else { return Ok(()) };
        match (frame.kind, index) {
            (HEADERS | PUSH_PROMISE | CONTINUATION, _) => {
                self.header_frame(from, frame, &body, names, out)
            }
            (DATA, Some(index)) => {
                let (start, length) = (frame.content(&body), frame.data_length(&body));
                self.open[index].read_data(from, start, length, names, out);
                if from == Party::Server && frame.has(END_STREAM) {
                    self.open.end(index, RequestEnded::Response, out);
                }
            }
            (RST_STREAM, Some(index)) => self.end_early(index, out),
            (GOAWAY, _) if from == Party::Server => {
                if let Ok(last) = Cursor(&body).big_endian(4) {
                    self.open.end_if(RequestEnded::Closed, out, |it| it.detail.id as usize > last);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn end_early(&mut self, index: usize, out: &mut Reporter) {
        let may_have_ended = self.open[index].detail.hidden_at.is_some();
        self.open.end(
            index,
            if may_have_ended { RequestEnded::Cut } else { RequestEnded::Closed },
            out,
        );
    }

    fn header_frame(
        &mut self,
        from: Party,
        frame: Frame,
        body: &[u8],
        names: &mut Names,
        out: &mut Reporter,
    ) {
        let half = &mut self.halves[from as usize];
        let (content, is_cut) = (frame.content(body), body.len() < frame.length);
        if half.block.is_none() && frame.has(END_HEADERS) {
            return self.header_block(from, frame, (content, is_cut), names, out);
        }
        let new = || Box::new(Block { first: frame, bytes: Vec::new(), is_cut: false });
        let block = half.block.get_or_insert_with(new);
        if !block.is_cut {
            block.bytes.extend_from_slice(content);
            block.is_cut = is_cut || block.bytes.len() >= MAX_BLOCK;
        }
        if let Some(block) = half.block.take_if(|_| frame.has(END_HEADERS)) {
            self.header_block(from, block.first, (&block.bytes, block.is_cut), names, out);
        }
    }

    fn header_block(
        &mut self,
        from: Party,
        first: Frame,
        (block, is_cut): (&[u8], bool),
        names: &mut Names,
        out: &mut Reporter,
    ) {
        let (table, mut headers) = (&mut self.halves[from as usize].table, Headers::default());
        if table.decode(block, names, |field| headers.add(field)).is_err() || is_cut {
            table.clear();
            headers.has_unknown = true;
        }
        let Some(index) = self.index(first.stream).filter(|_| first.kind == HEADERS) else {
            return;
        };
        let (request, is_last) = (&mut self.open[index], first.has(END_STREAM));
        match from {
            Party::Server => {
                request.read_answer(headers, is_last, names, out);
                if is_last {
                    self.open.end(index, RequestEnded::Response, out);
                }
            }
            Party::Client if request.is_named => {}
            Party::Client
                if headers.is_of_request() || (headers.has_unknown && (is_cut || !is_last)) =>
            {
                request.read_request(headers, names, out);
            }
            // They are the trailers of a request from before the recording.
            Party::Client => self.open.discard_newest(out),
        }
    }
}

impl Parser for Http2 {
    fn protocol(&self) -> Protocol {
        Protocol::Http2
    }

    fn read_requests(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        self.preface_left -= input.skip(self.preface_left);
        self.read(Party::Client, input, names, out);
        Ok(())
    }

    fn read_answers(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        self.read(Party::Server, input, names, out);
        Ok(())
    }

    fn recognizer(&self) -> Option<fn(&[u8]) -> Verdict> {
        None
    }

    fn restart(&mut self, from: Party) {
        let half = &mut self.halves[from as usize];
        (half.frames, half.block, half.search) = (Frames::default(), None, Some(Box::default()));
        half.table.clear();
        if from == Party::Client {
            self.preface_left = 0;
        }
    }

    fn pass(&mut self, from: Party, bytes: u64) -> bool {
        let frames = &mut self.halves[from as usize].frames;
        let fits = frames.pass(bytes);
        let frame = Frame::new(frames.header);
        if let Some(index) = self.index(frame.stream).filter(|_| fits) {
            self.open[index].add_bytes(from, bytes);
        }
        fits
    }

    fn close(&mut self, out: &mut Reporter) {
        while !self.open.is_empty() {
            self.end_early(0, out);
        }
    }

    fn expire(&mut self, out: &mut Reporter) {
        let limit = out.ts.saturating_sub(SILENCE);
        self.open
            .end_if(RequestEnded::Cut, out, |it| it.detail.hidden_at.is_some_and(|ts| ts <= limit));
        self.open.iter_mut().for_each(|request| request.note_time(out));
    }

    fn requests(&self) -> &dyn Requests {
        &self.open
    }

    fn requests_mut(&mut self) -> &mut dyn Requests {
        &mut self.open
    }

    fn heap_bytes(&self) -> usize {
        let block = |half: &Half| half.block.as_ref().map_or(0, |block| block.bytes.capacity());
        let half = |half: &Half| half.frames.heap_bytes() + half.table.heap_bytes() + block(half);
        self.halves.iter().map(half).sum()
    }
}
