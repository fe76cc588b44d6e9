//! PostgreSQL's protocol, version 3.
//!
//! A request is a Query message, or an Execute with the Parse, Bind and Describe before it. The
//! server confirms each of those, and sends ReadyForQuery for each Query or Sync.

mod answers;
mod recognize;
mod requests;

use tracer_format::schema::{Name, Protocol};

pub use self::recognize::{ends_with_ready, is_request, is_startup};
use crate::Names;
use crate::party::Party;
use crate::queue::{Queue, Requests};
use crate::reporter::Reporter;
use crate::session::{Ending, Parser, Stop};
use crate::statements::Statements;
use crate::wire::{Frames, Input, Verdict};

const HEADER: usize = 5;
/// Four characters of text make a greater length.
const MAX_MESSAGE: usize = 1 << 29;
const SUCCESS: &str = "00000";

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    /// The client's next message has no type.
    Startup,
    /// The server's next byte says whether it will encrypt.
    Negotiation,
    #[default]
    Messages,
}

/// What the client sent last for a request.
#[derive(Clone, Copy, Default, PartialEq)]
enum Last {
    /// More messages may be added to it.
    #[default]
    Preparation,
    /// It ends when all its messages have been confirmed.
    Execute,
    /// It ends with ReadyForQuery, as do the rest.
    Sync,
    Query,
    /// Its last messages were in a hole.
    Hidden,
}

#[derive(Default)]
struct Step {
    last: Last,
    /// How many of its messages the server has yet to confirm.
    unconfirmed: u32,
    has_bind: bool,
    has_failed: bool,
    /// The statement that it prepares, until the server confirms that.
    parsed: Option<u64>,
    statement: Option<Name>,
    trace_id: Option<[u8; 16]>,
}

#[derive(Default)]
pub struct Postgres {
    open: Queue<Step>,
    requests: Frames,
    answers: Frames,
    stage: Stage,
    statements: Statements,
    portals: Statements,
    /// Whether the client's current message belongs to the newest request.
    is_counted: bool,
    /// The server has failed, and skips all messages up to a Sync.
    is_skipping: bool,
}

impl Postgres {
    pub fn starting() -> Self {
        Self { stage: Stage::Startup, ..Self::default() }
    }
}

/// Returns the length of a message's body, from the four bytes that count themselves too.
fn body_length(length: &[u8]) -> Result<usize, Stop> {
    let length = crate::wire::Cursor(length).big_endian(4).ok().filter(|&it| it < MAX_MESSAGE);
    length.and_then(|length| length.checked_sub(4)).ok_or(Stop::Garbage)
}

impl Parser for Postgres {
    fn protocol(&self) -> Protocol {
        Protocol::Postgres
    }

    fn read_requests(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        while !input.is_empty() {
            match self.stage {
                Stage::Messages => self.read_request(input, names, out)?,
                _ => self.read_startup(input, out)?,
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
            match self.stage {
                Stage::Negotiation => self.read_negotiation(input)?,
                _ => self.read_answer(input, names, out)?,
            }
        }
        Ok(())
    }

    fn recognizer(&self) -> Option<fn(&[u8]) -> Verdict> {
        Some(recognize::is_message)
    }

    fn restart(&mut self, from: Party) {
        self.stage = Stage::Messages;
        if from == Party::Server {
            (self.answers, self.is_skipping) = (Frames::default(), false);
            return;
        }
        self.requests = Frames::default();
        // A statement's name may have been given to another.
        for table in [&mut self.statements, &mut self.portals] {
            table.clear();
            table.note_missed();
        }
        if let Some(request) = self.open.back_mut().filter(|it| it.detail.last == Last::Preparation)
        {
            request.detail.last = Last::Hidden;
        }
    }

    fn pass(&mut self, from: Party, bytes: u64) -> bool {
        if from == Party::Client { self.requests.pass(bytes) } else { self.answers.pass(bytes) }
    }

    fn ending(&self) -> Option<Ending> {
        Some(|tail, request, names| {
            let is_ready = ends_with_ready(tail);
            // CommandComplete ends with one NUL, and an error with two.
            if is_ready
                && matches!(tail[..tail.len() - 6], [.., 1..=u8::MAX, 0])
                && request.status.is_none()
            {
                request.status = names.status(SUCCESS, false);
            }
            is_ready
        })
    }

    fn requests(&self) -> &dyn Requests {
        &self.open
    }

    fn requests_mut(&mut self) -> &mut dyn Requests {
        &mut self.open
    }

    fn heap_bytes(&self) -> usize {
        let tables = self.statements.heap_bytes() + self.portals.heap_bytes();
        tables + self.requests.heap_bytes() + self.answers.heap_bytes()
    }
}
