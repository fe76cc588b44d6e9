//! Reads frames, and finds the next one after a gap.

use tracer_format::schema::RequestEnded;

use super::Http2;
use super::blocks::MAX_BLOCK;
use super::frame::*;
use super::stream::{MESSAGE_PREFIX, Stream};
use crate::Names;
use crate::party::Party;
use crate::reporter::Reporter;
use crate::session::{Parser, Stop};
use crate::wire::{Cursor, Input, Mismatch, Sniffer};

impl Http2 {
    pub(super) fn read(
        &mut self,
        from: Party,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) {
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
        // A few bytes and a frame's header can pass for another header.
        if !sniffer.held.is_empty() && is_next_frame(input.bytes, latest).is_ok() {
            sniffer.clear();
        }
        match sniffer.offer(input, |bytes| is_next_frame(bytes, latest)) {
            Ok(()) => {
                let Sniffer { held, at, .. } = std::mem::take(&mut **sniffer);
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

    pub(super) fn end_early(&mut self, index: usize, out: &mut Reporter) {
        let may_have_ended = self.open[index].detail.hidden_at.is_some();
        self.open.end(
            index,
            if may_have_ended { RequestEnded::Cut } else { RequestEnded::Closed },
            out,
        );
    }
}
