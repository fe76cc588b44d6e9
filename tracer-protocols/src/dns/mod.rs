//! DNS. Over TCP, each message has its length first.

mod datagrams;
mod message;

use std::borrow::Cow;

use tracer_format::schema::{Protocol, RequestEnded};

pub use self::datagrams::Datagrams;
use self::message::{MAX_WANTED, Message, Query};
use crate::Names;
use crate::party::Party;
use crate::queue::{Queue, Requests};
use crate::reporter::Reporter;
use crate::session::{Parser, Stop};
use crate::wire::{Cursor, Frames, Input, Verdict, require};

const HEADER: usize = 2;

pub fn is_request(bytes: &[u8]) -> Verdict {
    let mut cursor = Cursor(bytes);
    require(bytes.first().is_none_or(|&high| high < 4))?;
    require(cursor.big_endian(HEADER)? >= 17)?;
    require(!Message::parse(cursor.0)?.is_answer)
}

#[derive(Default)]
pub struct Stream {
    open: Queue<Query>,
    requests: Frames,
    answers: Frames,
}

/// The beginning of a message, and its whole size.
type Passed<'a> = (Cow<'a, [u8]>, u64);

fn read<'a>(frames: &mut Frames, input: &mut Input<'a>) -> Result<Option<Passed<'a>>, Stop> {
    let length =
        |frames: &Frames| usize::from(u16::from_be_bytes([frames.header[0], frames.header[1]]));
    if !frames.in_body() {
        if !frames.read_header(input, HEADER)? {
            return Ok(None);
        }
        frames.expect_body(length(frames), MAX_WANTED);
    }
    Ok(frames.read_body(input).map(|body| (body, (HEADER + length(frames)) as u64)))
}

impl Parser for Stream {
    fn protocol(&self) -> Protocol {
        Protocol::Dns
    }

    fn read_requests(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        while !input.is_empty() {
            if self.requests.is_between() {
                input.peek().ok_or(Stop::Hole)?;
                let request = out.begin(input.at, Query::default());
                self.open.push_with_id(request, out);
            }
            let Some((body, size)) = read(&mut self.requests, input)? else { continue };
            let message =
                Message::parse(&body).ok().filter(|it| !it.is_answer).ok_or(Stop::Garbage)?;
            if let Some(request) = self.open.back_mut().filter(|it| !it.is_named) {
                request.request_bytes = size;
                message.name(request, names, out);
            }
        }
        Ok(())
    }

    fn read_answers(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        while !input.is_empty() {
            // Without its id, an answer in a hole could be any request's.
            let Some((body, size)) = read(&mut self.answers, input).map_err(|_| Stop::Garbage)?
            else {
                continue;
            };
            let message = Message::parse(&body).map_err(|_| Stop::Garbage)?;
            let hash = message.hash();
            if let Some(index) = self.open.iter().position(|it| message.answers(&it.detail, hash)) {
                message.set_status(&mut self.open[index], names, out);
                out.answer(&mut self.open[index], size);
                self.open.end(index, RequestEnded::Response, out);
            }
        }
        Ok(())
    }

    fn recognizer(&self) -> Option<fn(&[u8]) -> Verdict> {
        Some(is_request)
    }

    fn restart(&mut self, from: Party) {
        *if from == Party::Client { &mut self.requests } else { &mut self.answers } =
            Frames::default();
    }

    fn pass(&mut self, _from: Party, _bytes: u64) -> bool {
        false
    }

    fn requests(&self) -> &dyn Requests {
        &self.open
    }

    fn requests_mut(&mut self) -> &mut dyn Requests {
        &mut self.open
    }

    fn heap_bytes(&self) -> usize {
        self.requests.heap_bytes() + self.answers.heap_bytes()
    }
}
