//! A connection whose protocol is known. It drives the parser, and finds the way back to the start
//! of a message after a hole, garbage or a loss.

mod hidden;
mod parser;

use tracer_format::schema::{Protocol, RequestEnded};

pub use self::hidden::Ending;
use self::hidden::Hidden;
pub use self::parser::{Next, Parser, Stop};
use crate::party::Party;
use crate::reporter::Reporter;
use crate::wire::{Input, Mismatch, Sniffer};
use crate::{Names, Progress};

/// After so many turns without a request, the connection has changed protocols unseen.
const MAX_SEARCHED_TURNS: u8 = 8;
/// After so much garbage without one whole answer, the protocol only resembles ours.
const MAX_FAULTS: u8 = 8;

pub struct Session {
    parser: Box<dyn Parser>,
    /// Present while it is not known where the client's next message begins.
    search: Option<Box<Search>>,
    /// The server's bytes mean nothing until the next request.
    answers_are_lost: bool,
    hidden: Option<Box<Hidden>>,
}

#[derive(Default)]
struct Search {
    sniffer: Sniffer,
    turns: u8,
}

impl Session {
    pub fn new(parser: Box<dyn Parser>) -> Self {
        Self { parser, search: None, answers_are_lost: false, hidden: None }
    }

    pub fn feed(
        &mut self,
        from: Party,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Option<Next> {
        let next = match from {
            Party::Client => self.read_requests(input, names, out),
            Party::Server => self.read_answers(input, names, out),
        };
        let is_other = out.ledger.faults >= MAX_FAULTS && !out.ledger.pairing.overlaps();
        next.or(is_other.then_some(Next::Opaque))
    }

    fn read_requests(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Option<Next> {
        if !out.ledger.pairing.is_sure() && self.parser.requests().count() == 0 {
            out.ledger.pairing.note_idle(out.ts);
        }
        while !input.is_empty() {
            let result = match self.search {
                Some(_) => self.search(input, names, out),
                None => self.parser.read_requests(input, names, out),
            };
            match result {
                Ok(()) => {}
                Err(Stop::Switch(next)) => return Some(next),
                // The requests before the hole will still be answered first.
                Err(Stop::Hole) => self.lose_requests(out),
                Err(Stop::Garbage) => {
                    out.ledger.faults = out.ledger.faults.saturating_add(1);
                    self.lose(out);
                    input.skip_all();
                }
            }
        }
        if self.answers_are_lost && self.parser.requests().count() > 0 {
            let pairing = &out.ledger.pairing;
            let is_whole = !pairing.pipelines() || pairing.is_quiet(out.ts);
            self.end_hidden(if is_whole { RequestEnded::Response } else { RequestEnded::Cut }, out);
            self.answers_are_lost = false;
        }
        None
    }

    /// Passes over the input, unless a request begins in it.
    fn search(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        let (Some(search), Some(recognizer)) = (&mut self.search, self.parser.recognizer()) else {
            self.search = None;
            return Ok(());
        };
        let pairing = &mut out.ledger.pairing;
        if pairing.is_clients_turn() && !pairing.overlaps() {
            search.sniffer.clear();
            search.turns += 1;
        }
        match search.sniffer.offer(input, recognizer) {
            Ok(()) => {
                let Sniffer { held, at, .. } = std::mem::take(&mut search.sniffer);
                self.search = None;
                return self.parser.read_requests(&mut Input::replay(at, &held), names, out);
            }
            Err(_) if search.turns > MAX_SEARCHED_TURNS => return Err(Stop::Switch(Next::Unknown)),
            Err(Mismatch::TooShort) => out.begin_tentatively(search.sniffer.at),
            Err(Mismatch::No) => {
                pairing.doubt();
                if !pairing.overlaps() {
                    self.parser.requests_mut().add_bytes(Party::Client, input.len());
                }
                out.drop_tentative();
            }
        }
        input.skip_all();
        Ok(())
    }

    fn read_answers(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Option<Next> {
        if !self.answers_are_lost {
            match self.parser.read_answers(input, names, out) {
                Ok(()) => return None,
                Err(Stop::Switch(next)) => return Some(next),
                Err(Stop::Hole) => self.hide(out),
                Err(Stop::Garbage) => {
                    let is_fault = self.parser.requests().count() > 0;
                    out.ledger.faults = out.ledger.faults.saturating_add(is_fault.into());
                }
            }
            self.lose_answers(out);
        }
        if let Some(hidden) = &mut self.hidden
            && hidden.read(input, names, out)
        {
            if hidden.is_sure() && self.search.is_none() {
                out.ledger.pairing.note_all_answered();
            }
            self.end_hidden(RequestEnded::Response, out);
            self.answers_are_lost = false;
        }
        None
    }

    /// Sets aside the only open request, whose end can be found without its framing.
    fn hide(&mut self, out: &mut Reporter) {
        if self.parser.requests().count() != 1 {
            return;
        }
        let ending = self.parser.ending();
        if let Some(request) = self.parser.requests_mut().take_oldest() {
            self.hidden = Some(Box::new(Hidden::new(request, ending, out.ts)));
        }
    }

    fn end_hidden(&mut self, ended: RequestEnded, out: &mut Reporter) {
        if let Some(hidden) = self.hidden.take() {
            hidden.end(ended, out);
        }
    }

    fn lose_requests(&mut self, out: &mut Reporter) {
        self.parser.restart(Party::Client);
        self.search = self.parser.recognizer().map(|_| Box::default());
        out.drop_tentative();
        out.ledger.pairing.doubt();
    }

    fn lose_answers(&mut self, out: &mut Reporter) {
        self.parser.requests_mut().end_all(RequestEnded::Cut, out);
        self.parser.restart(Party::Server);
        self.answers_are_lost = self.parser.recognizer().is_some();
        out.ledger.pairing.doubt();
    }

    pub fn lose(&mut self, out: &mut Reporter) {
        self.end_hidden(RequestEnded::Cut, out);
        self.lose_answers(out);
        self.lose_requests(out);
    }

    pub fn pass(&mut self, from: Party, bytes: u64) -> bool {
        let fits = self.parser.pass(from, bytes);
        // With ids, it takes more to tell whose bytes they were.
        if fits && self.parser.recognizer().is_some() {
            self.parser.requests_mut().add_bytes(from, bytes);
        }
        fits
    }

    pub fn close(&mut self, out: &mut Reporter) {
        if let Some(hidden) = self.hidden.take() {
            hidden.close(out);
        }
        self.parser.close(out);
    }

    pub fn expire(&mut self, out: &mut Reporter) {
        if self.hidden.as_ref().is_some_and(|hidden| hidden.is_over(out.ts)) {
            self.end_hidden(RequestEnded::Response, out);
        }
        self.parser.expire(out);
        self.parser.requests_mut().trim();
    }

    pub fn progress(&self) -> Vec<Progress> {
        let hidden = self.hidden.iter().filter_map(|hidden| hidden.progress());
        hidden.chain(self.parser.requests().progress()).collect()
    }

    pub fn is_searching(&self) -> bool {
        self.search.is_some()
    }

    pub fn protocol(&self) -> Protocol {
        self.parser.protocol()
    }

    pub fn heap_bytes(&self) -> usize {
        let search = |it: &Search| size_of::<Search>() + it.sniffer.held.capacity();
        size_of_val(&*self.parser)
            + self.parser.heap_bytes()
            + self.parser.requests().heap_bytes()
            + self.search.as_deref().map_or(0, search)
            + self.hidden.as_deref().map_or(0, size_of_val)
    }
}
