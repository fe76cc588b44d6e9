//! Joins the frames of a block of headers, and gives its fields to their stream.

use tracer_format::schema::RequestEnded;

use super::Http2;
use super::frame::{END_HEADERS, END_STREAM, Frame, HEADERS};
use super::stream::Headers;
use crate::Names;
use crate::party::Party;
use crate::reporter::Reporter;

pub const MAX_BLOCK: usize = 32_768;

/// A block of headers that goes on in another frame.
pub struct Block {
    first: Frame,
    pub bytes: Vec<u8>,
    is_cut: bool,
}

impl Http2 {
    pub(super) fn header_frame(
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
