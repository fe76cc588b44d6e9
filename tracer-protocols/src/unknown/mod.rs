//! A connection whose protocol is not known. It is timed by its turns, while each call is checked for
//! the beginning of a protocol that is.

mod recognize;
mod tls;
mod turns;
mod websocket;

use tracer_format::schema::Name;

use self::recognize::{Found, is_known_answer, recognize};
use self::tls::Tls;
use self::turns::Turns;
use crate::Progress;
use crate::party::Party;
use crate::redis::{self, Redis};
use crate::reporter::Reporter;
use crate::session::{Next, Parser};
use crate::wire::{Input, Mismatch, Sniffer};

/// MySQL's compressed protocol has a header of this size, and a plain packet after it.
const COMPRESSED_HEADER: u64 = 7;

pub struct Unknown {
    turns: Turns,
    tls: Option<Tls>,
    /// Whether it may turn out to be a protocol other than TLS.
    may_be_plain: bool,
    sniffer: Sniffer,
    /// Who sent the latest chunk, and where that side's turn began.
    turn: Option<(Party, u64)>,
    /// What is left of the PROXY protocol's header.
    proxy_left: u64,
}

impl Unknown {
    pub fn new(service: Name, may_be_plain: bool) -> Box<Self> {
        let (turns, sniffer) = (Turns::new(service), Sniffer::default());
        Box::new(Self { turns, tls: None, may_be_plain, sniffer, turn: None, proxy_left: 0 })
    }

    pub fn feed(&mut self, mut from: Party, input: &mut Input, out: &mut Reporter) -> Option<Next> {
        while !input.is_empty() {
            if self.proxy_left > 0 && from == Party::Client {
                self.proxy_left -= input.skip(self.proxy_left);
                input.starts_call = true;
            } else if self.tls.is_some() {
                self.read_tls(from, input, out);
            } else if let Some(next) = self.read_plain(&mut from, input, out) {
                return Some(next);
            }
        }
        None
    }

    fn read_tls(&mut self, from: Party, input: &mut Input, out: &mut Reporter) {
        while let Some(tls) = self.tls.as_mut().filter(|_| !input.is_empty()) {
            match tls.read(from, input) {
                Ok(Some(piece)) => {
                    self.turns.add(from, piece, out);
                    self.turns.settle(out);
                }
                Ok(None) => {}
                Err(_) => self.tls = None,
            }
        }
    }

    /// Reads the input, or only changes how it is to be read.
    fn read_plain(
        &mut self,
        from: &mut Party,
        input: &mut Input,
        out: &mut Reporter,
    ) -> Option<Next> {
        if self.turn.is_none_or(|(side, _)| side != *from) {
            let is_inline = |first| redis::is_inline_exchange(&self.sniffer.held, first);
            if *from == Party::Server && self.may_be_plain && input.peek().is_some_and(is_inline) {
                return Some(self.switch(Box::<Redis>::default(), Party::Client, out));
            }
            if !self.sniffer.held.is_empty() {
                out.ledger.pairing.doubt();
            }
            self.sniffer.clear();
            self.turn = Some((*from, input.at));
        }
        if *from == Party::Client {
            out.ledger.pairing.note_idle(out.ts);
        } else if self.may_be_plain && is_known_answer(input.bytes) {
            self.turns.note_known_answer();
        }
        let verdict = self.sniffer.offer(input, |bytes| recognize(bytes, *from, self.may_be_plain));
        let in_turn = self.turn.map_or(0, |(_, start)| self.sniffer.at.saturating_sub(start));
        let starts_turn = in_turn == 0;
        match verdict {
            // Within a turn, what looks like the other side's message is more likely a payload.
            Ok((found, sender))
                if starts_turn || (sender == *from && in_turn != COMPRESSED_HEADER) =>
            {
                if sender != *from {
                    self.turns.abandon(None, out);
                    out.ledger.side = out.ledger.side.other();
                    *from = sender;
                }
                return self.adopt(found, sender, out);
            }
            Err(Mismatch::TooShort) => self.turns.add_plain(*from, input, out),
            _ => {
                self.sniffer.clear();
                self.turns.add_plain(*from, input, out);
                self.turns.settle(out);
                out.ledger.pairing.doubt();
            }
        }
        self.turns.is_websocket().then(|| {
            self.turns.abandon(None, out);
            Next::Silent
        })
    }

    fn adopt(&mut self, found: Found, from: Party, out: &mut Reporter) -> Option<Next> {
        match found {
            Found::Protocol(new_parser) => return Some(self.switch(new_parser(), from, out)),
            Found::Proxy { length } => {
                self.turns.abandon(None, out);
                self.proxy_left = length.saturating_sub(self.sniffer.held.len()) as u64;
                self.sniffer.clear();
            }
            Found::Tls => {
                let Sniffer { held, at, .. } = std::mem::take(&mut self.sniffer);
                self.turns.begin_tls(from, at, held.len() as u64, out);
                self.tls = Some(Tls::new(from));
                self.read_tls(from, &mut Input::replay(at, &held), out);
            }
        }
        None
    }

    fn switch(&mut self, parser: Box<dyn Parser>, from: Party, out: &mut Reporter) -> Next {
        let Sniffer { held, at, .. } = std::mem::take(&mut self.sniffer);
        self.turns.abandon((from == Party::Client).then_some(at), out);
        Next::Recognized { parser, from, at, held }
    }

    pub fn lose(&mut self, out: &mut Reporter) {
        self.turns.lose(out);
        self.sniffer.clear();
        (self.turn, self.proxy_left) = (None, 0);
        if let Some(tls) = &mut self.tls {
            tls.lose();
        }
    }

    pub fn close(&mut self, out: &mut Reporter) {
        self.sniffer.clear();
        self.turns.close(out);
    }

    pub fn expire(&mut self, out: &mut Reporter) {
        self.turns.expire(out);
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.turns.progress()
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.sniffer.held.capacity()
    }
}
