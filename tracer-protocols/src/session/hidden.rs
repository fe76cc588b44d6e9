//! The only open request, when a hole has hidden the framing of its answer.

use tracer_format::schema::{Nanos, RequestEnded};

use crate::reporter::{Reporter, Request};
use crate::wire::Input;
use crate::{Names, Progress};

/// Judges the last bytes of a call. If they end the answer, it sets the status that they show.
pub type Ending = fn(tail: &[u8], &mut Request, &mut Names) -> bool;

const TAIL: usize = 16;
const SILENCE: Nanos = 1_000_000_000;

pub struct Hidden {
    request: Request,
    ending: Option<Ending>,
    /// The latest bytes since the latest hole.
    tail: Vec<u8>,
    ts: Nanos,
}

impl Hidden {
    pub fn new(request: Request, ending: Option<Ending>, ts: Nanos) -> Self {
        Self { request, ending, tail: Vec::new(), ts }
    }

    /// Returns whether the answer has ended.
    pub fn read(&mut self, input: &mut Input, names: &mut Names, out: &mut Reporter) -> bool {
        if input.skipped > 0 {
            self.tail.clear();
        }
        self.tail.extend_from_slice(&input.bytes[input.bytes.len().saturating_sub(TAIL)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        self.ts = out.ts;
        out.answer(&mut self.request, input.skip_all());
        input.ends_call && self.ending.is_some_and(|it| it(&self.tail, &mut self.request, names))
    }

    /// Returns whether the answer may have ended without our seeing it.
    fn may_be_whole(&self) -> bool {
        self.ending.is_none() || self.tail.is_empty()
    }

    pub fn is_sure(&self) -> bool {
        self.request.is_sure
    }

    pub fn is_over(&self, now: Nanos) -> bool {
        self.ending.is_none() && now.saturating_sub(self.ts) >= SILENCE
    }

    pub fn end(self, ended: RequestEnded, out: &mut Reporter) {
        out.end(self.request, ended);
    }

    /// A close may follow the whole answer, or be what cut it short.
    pub fn close(self, out: &mut Reporter) {
        let ended = if self.may_be_whole() { RequestEnded::Response } else { RequestEnded::Cut };
        self.end(ended, out);
    }

    pub fn progress(&self) -> Option<Progress> {
        self.request.progress(RequestEnded::Cut)
    }
}
