//! The protocol of MySQL and MariaDB.
//!
//! The options that change an answer's shape are agreed in the handshake, which may not have been
//! seen. So the shape is told from the packets themselves.

mod answers;
mod attributes;
mod requests;

use tracer_format::schema::{Name, Protocol};

use crate::Names;
use crate::names::sql::{Dialect, is_statement};
use crate::party::Party;
use crate::queue::{Queue, Requests};
use crate::reporter::Reporter;
use crate::session::{Ending, Parser, Stop};
use crate::statements::Statements;
use crate::wire::{Cursor, Frames, Input, Mismatch, Verdict, prefix, require};

const HEADER: usize = 4;
/// A packet of this length goes on in the next.
const MAX_PACKET: usize = 0xff_ffff;

const QUERY: u8 = 0x03;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const CLOSE: u8 = 0x19;

/// Returns the length and what there is of the first packet of an exchange.
fn first_packet(bytes: &[u8]) -> Verdict<(usize, Cursor<'_>)> {
    let mut cursor = Cursor(bytes);
    let length = cursor.little_endian(3)?;
    cursor.expect(&[0])?;
    require(length > 0).map(|()| (length, Cursor(prefix(cursor.0, length))))
}

pub fn is_greeting(bytes: &[u8]) -> Verdict {
    require(bytes.iter().skip(1).take(2).all(|&byte| byte == 0))?;
    let (length, mut body) = first_packet(bytes)?;
    require(length >= 32)?;
    body.expect(&[10])?;
    let version = body.run(128, |byte| (b' '..0x7f).contains(&byte))?;
    require(matches!(version, [b'1'..=b'9', b'.', ..] | [b'1'..=b'9', b'0'..=b'9', b'.', ..]))?;
    body.expect(&[0])
}

/// Judges whether the bytes begin the client's login. In TLS, that is the first plaintext.
pub fn is_login(bytes: &[u8]) -> Verdict {
    const CLIENT_PROTOCOL_41: usize = 1 << 9;
    let mut cursor = Cursor(bytes);
    let length = cursor.little_endian(2)?;
    cursor.expect(&[0, 2])?;
    require(length > 32 && cursor.little_endian(4)? & CLIENT_PROTOCOL_41 != 0)?;
    cursor.take(5)?;
    // MariaDB uses the last four bytes of this filler.
    cursor.expect(&[0; 19])
}

/// Judges whether the bytes begin a request, on a connection that could be anything.
pub fn is_request(bytes: &[u8]) -> Verdict {
    let (length, mut body) = first_packet(bytes)?;
    let is_whole = body.0.len() == length;
    let mut judge = || match body.byte()? {
        QUERY => {
            is_statement(attributes::skip(&mut body).map(|_| body.0)?, Dialect::Mysql, is_whole)
        }
        PREPARE => is_statement(body.0, Dialect::Mysql, is_whole),
        EXECUTE => {
            require(body.take(5)?[4] < 0x10)?;
            body.expect(&[1, 0, 0, 0])
        }
        _ => Err(Mismatch::No),
    };
    judge().map_err(|mismatch| if is_whole { Mismatch::No } else { mismatch })
}

/// The same, on a connection that is known to be MySQL's.
fn is_command(bytes: &[u8]) -> Verdict {
    let (length, mut body) = first_packet(bytes)?;
    match (body.byte()?, length) {
        (0x01 | 0x09 | 0x0e | 0x1f, 1) | (CLOSE | 0x1a, 5) | (0x1c, 9) => Ok(()),
        _ => is_request(bytes),
    }
}

/// What the server sends next for a request.
#[derive(Clone, Copy, Default, PartialEq)]
enum Expected {
    /// OK, an error, a request for a file, or the count of a result's columns.
    #[default]
    Result,
    /// Definitions of columns, and then an EOF or at once the rows.
    Columns,
    Rows,
    Prepared,
    /// So many definitions of a prepared statement's parameters and columns.
    Definitions(u32),
    /// The EOF that some sessions have after those.
    Eof,
    /// One packet of any kind.
    Packet,
}

#[derive(Default)]
struct Command {
    expected: Expected,
    /// The sequence number of its answer's next packet, if that is known.
    sequence: Option<u8>,
    /// The statement that it prepares.
    statement: Option<Name>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    /// The client's next packet has its capabilities.
    Greeted,
    Authentication {
        will_compress: bool,
    },
    #[default]
    Commands,
    /// The client sends a file, up to an empty packet.
    File,
}

#[derive(Default)]
pub struct Mysql {
    open: Queue<Command>,
    requests: Frames,
    answers: Frames,
    stage: Stage,
    /// For each side, whether its next packet is the rest of a long one.
    continues: [bool; 2],
    /// Whether the client's current packet begins a command.
    is_command: bool,
    /// Whether definitions are followed by an EOF, which `CLIENT_DEPRECATE_EOF` turns off.
    has_eofs: Option<bool>,
    /// The latest answer was taken to be whole without an EOF, though that was not known.
    may_owe_eof: bool,
    statements: Statements,
    /// MariaDB lets a client execute the latest statement before it knows its id.
    latest_statement: Option<Name>,
}

impl Mysql {
    pub fn greeted() -> Box<dyn Parser> {
        Box::new(Self { stage: Stage::Greeted, ..Self::default() })
    }
}

/// Returns a packet's length and sequence number.
fn header(frames: &Frames) -> (usize, u8) {
    let [low, middle, high, sequence, ..] = frames.header;
    (u32::from_le_bytes([low, middle, high, 0]) as usize, sequence)
}

/// Reads an integer of variable length.
fn integer(cursor: &mut Cursor) -> Verdict<usize> {
    match cursor.byte()? {
        small @ ..=0xfa => Ok(small.into()),
        0xfc => cursor.little_endian(2),
        0xfd => cursor.little_endian(3),
        0xfe => cursor.little_endian(8),
        _ => Err(Mismatch::No),
    }
}

impl Parser for Mysql {
    fn protocol(&self) -> Protocol {
        Protocol::Mysql
    }

    fn read_requests(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        while !input.is_empty() {
            self.read_request(input, names, out)?;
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
            self.read_answer(input, names, out)?;
        }
        Ok(())
    }

    fn recognizer(&self) -> Option<fn(&[u8]) -> Verdict> {
        Some(is_command)
    }

    fn restart(&mut self, from: Party) {
        self.continues[from as usize] = false;
        if from == Party::Server {
            self.answers = Frames::default();
        } else {
            (self.requests, self.stage, self.latest_statement) = Default::default();
        }
        // An id is never given to another statement.
        self.statements.note_missed();
    }

    fn pass(&mut self, from: Party, bytes: u64) -> bool {
        if from == Party::Client { self.requests.pass(bytes) } else { self.answers.pass(bytes) }
    }

    fn ending(&self) -> Option<Ending> {
        Some(|tail, request, names| {
            let is_last = answers::ends_with_last_eof(tail);
            if is_last {
                request.status = names.status("OK", false);
            }
            is_last
        })
    }

    fn requests(&self) -> &dyn Requests {
        &self.open
    }

    fn requests_mut(&mut self) -> &mut dyn Requests {
        &mut self.open
    }

    fn heap_bytes(&self) -> usize {
        self.statements.heap_bytes() + self.requests.heap_bytes() + self.answers.heap_bytes()
    }
}
