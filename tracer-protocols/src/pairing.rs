//! Whether an answer belongs to the oldest open request, in protocols that have no ids.
//!
//! That holds unless a request that we do not know of is waiting for its answer. A client that takes
//! turns has none by the time it sends the next. One that pipelines may have some for ever, and a
//! sliding window then looks just like turns.

use crate::party::Party;
use tracer_format::schema::Nanos;

/// After so much silence, a request that we do not know of is taken to have been answered.
const QUIET: Nanos = 100_000_000;
/// A pause counts toward that if it is this long, and twice as long as the latest wait for an answer.
const MIN_PAUSE: Nanos = 200_000;
/// After so many requests in turns, a client that was never seen to pipeline is taken not to.
const TURNS: u8 = 8;

#[derive(Default)]
pub struct Pairing {
    /// Requests or answers have passed that were not counted.
    is_unsure: bool,
    pipelines: bool,
    /// It sends several requests at once, but waits for a mark that follows all their answers.
    batches: bool,
    turns: u8,
    strays: u8,
    /// The time of the latest chunk, if that was the server's and nothing was lost since.
    answered_at: Option<Nanos>,
    /// The time of the latest chunk, if that was the client's.
    asked_at: Option<Nanos>,
    latest_wait: Nanos,
    /// The sum of the pauses since the doubt began.
    paused: Nanos,
    /// Bytes wait unread in the socket, so the silence before the next chunk was none.
    pub has_unread: bool,
}

impl Pairing {
    pub fn is_sure(&self) -> bool {
        !self.is_unsure
    }

    /// Returns whether the client was ever seen with several requests open.
    pub fn overlaps(&self) -> bool {
        self.pipelines || self.batches
    }

    pub fn pipelines(&self) -> bool {
        self.pipelines
    }

    pub fn doubt(&mut self) {
        (self.is_unsure, self.turns, self.paused) = (true, 0, 0);
    }

    pub fn lose(&mut self) {
        self.doubt();
        (self.answered_at, self.strays) = (None, 0);
    }

    pub fn note_chunk(&mut self, from: Party, ts: Nanos) {
        if let (Party::Server, Some(asked_at)) = (from, self.asked_at) {
            self.latest_wait = ts.saturating_sub(asked_at);
        }
        self.answered_at = (from == Party::Server).then_some(ts);
        self.asked_at = (from == Party::Client).then_some(ts);
        self.has_unread = false;
    }

    /// Returns whether the server sent the latest chunk.
    pub fn is_clients_turn(&self) -> bool {
        self.answered_at.is_some()
    }

    pub fn is_quiet(&self, now: Nanos) -> bool {
        self.pause(now) >= QUIET
    }

    fn pause(&self, now: Nanos) -> Nanos {
        self.answered_at.filter(|_| !self.has_unread).map_or(0, |ts| now.saturating_sub(ts))
    }

    /// The client sends something while no request is open.
    pub fn note_idle(&mut self, now: Nanos) {
        let pause = self.pause(now);
        if pause >= self.latest_wait.saturating_mul(2).clamp(MIN_PAUSE, QUIET) {
            self.paused = self.paused.saturating_add(pause);
        }
        self.is_unsure &= self.paused < QUIET;
    }

    pub fn note_request(&mut self, overlaps: bool) {
        self.pipelines |= overlaps;
        self.strays = 0;
        if self.is_unsure && !self.overlaps() {
            self.turns += 1;
            self.is_unsure = self.turns < TURNS;
        }
    }

    pub fn note_all_answered(&mut self) {
        self.is_unsure = false;
    }

    pub fn note_batch(&mut self) {
        self.batches = true;
    }

    /// The mark after a batch has come, and no request is open.
    pub fn note_end_of_batch(&mut self) {
        self.is_unsure &= self.pipelines || !self.batches;
    }

    /// An answer came while no request was open.
    pub fn note_stray(&mut self) {
        self.doubt();
        self.pipelines |= self.strays > 0;
        self.strays = 1;
    }
}
