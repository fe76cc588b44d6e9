//! What each protocol provides.

use tracer_format::schema::{Protocol, RequestEnded};

use super::hidden::Ending;
use crate::Names;
use crate::party::Party;
use crate::queue::Requests;
use crate::reporter::Reporter;
use crate::wire::{Input, Verdict};

/// Why a parser did not read all of its input.
pub enum Stop {
    /// A hole hides where the next message begins.
    Hole,
    /// The bytes are not what the protocol allows here.
    Garbage,
    Switch(Next),
}

/// What reads a connection from here on.
pub enum Next {
    Parser(Box<dyn Parser>),
    /// The parser must first read `held`, which came from that side at that position.
    Recognized {
        parser: Box<dyn Parser>,
        from: Party,
        at: u64,
        held: Vec<u8>,
    },
    /// Turns, until a protocol is recognized.
    Unknown,
    /// Turns for good.
    Opaque,
    Silent,
}

pub trait Parser: Send {
    fn protocol(&self) -> Protocol;

    fn read_requests(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop>;

    fn read_answers(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop>;

    /// Judges whether a request begins here. `None` if the parser finds its own way after a loss.
    fn recognizer(&self) -> Option<fn(&[u8]) -> Verdict>;

    /// Bytes from that side were missed. Those that come next begin a message.
    fn restart(&mut self, from: Party);

    /// Passes bytes that were not seen, if they lie within a body of a known length.
    fn pass(&mut self, from: Party, bytes: u64) -> bool;

    /// Returns how to tell the end of the current answer, now that a hole has hidden its framing.
    fn ending(&self) -> Option<Ending> {
        None
    }

    /// The server will send nothing more.
    fn close(&mut self, out: &mut Reporter) {
        self.requests_mut().end_all(RequestEnded::Closed, out);
    }

    fn expire(&mut self, _out: &mut Reporter) {}

    fn requests(&self) -> &dyn Requests;

    fn requests_mut(&mut self) -> &mut dyn Requests;

    /// Returns the memory of its buffers and tables.
    fn heap_bytes(&self) -> usize;
}
