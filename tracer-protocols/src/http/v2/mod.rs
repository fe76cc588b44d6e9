//! HTTP/2, and gRPC on top of it.
//!
//! Streams have ids, so each direction finds its own way back after a gap, and nothing is in doubt
//! but the headers.

mod blocks;
mod frame;
mod hpack;
mod reader;
mod stream;

use tracer_format::schema::{Nanos, Protocol, RequestEnded};

use self::blocks::Block;
use self::frame::{Frame, PREFACE};
pub use self::frame::{is_frame, is_preface, is_request};
use self::hpack::Table;
use self::stream::Stream;
use crate::Names;
use crate::party::Party;
use crate::queue::{Queue, Requests};
use crate::reporter::{Reporter, Request};
use crate::session::{Parser, Stop};
use crate::wire::{Frames, Input, Sniffer, Verdict};

/// A stream whose end may have been in a hole is cut after so long a silence.
const SILENCE: Nanos = 30_000_000_000;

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
        }
        this.halves[Party::Server as usize].search = None;
        this
    }

    fn index(&self, stream: u32) -> Option<usize> {
        self.open.binary_search_by_key(&stream, |request| request.detail.id).ok()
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
