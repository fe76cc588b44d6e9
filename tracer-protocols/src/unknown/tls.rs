//! Walks TLS records, to tell a program's data from the handshake.
//!
//! TLS 1.3 sends most of its handshake, its tickets and its alerts as application data, so only
//! their order and their sizes tell them apart.

use super::turns::{Content, Piece};
use crate::party::Party;
use crate::wire::{Cursor, Input, Mismatch, Verdict, require};

const CHANGE_CIPHER_SPEC: u8 = 20;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
const HEADER: usize = 5;
const MAX_RECORD: usize = (1 << 14) + 2048;

/// The size of an alert in TLS 1.3.
const ALERT: u16 = 19;
/// Java pads each record, so its alerts have the size of other programs' short messages.
const PADDED_ALERT: u16 = 35;
const PADDED_FINISHED: u16 = 85;
/// The sizes of a Finished message with SHA-256 and with SHA-384, and of the latter with Java's padding.
const FINISHED: [u16; 3] = [53, 69, PADDED_FINISHED];
/// No ClientHello is this small, and no Finished message of TLS 1.2 is larger.
const MAX_OLD_FINISHED: u16 = 96;
const MAX_TICKET: u16 = 4096;

pub fn is_record(bytes: &[u8]) -> Verdict {
    let mut cursor = Cursor(bytes);
    let kind = cursor.byte()?;
    require((CHANGE_CIPHER_SPEC..=APPLICATION_DATA).contains(&kind))?;
    cursor.expect(&[3])?;
    let minor = cursor.byte()?;
    require(minor == 3 || (minor < 3 && kind == HANDSHAKE))?;
    require((1..=MAX_RECORD).contains(&cursor.big_endian(2)?))
}

pub fn is_client_hello(bytes: &[u8]) -> Verdict {
    // Only a client's first record claims to be TLS 1.0.
    Cursor(bytes).expect(&[HANDSHAKE, 3, 1])?;
    is_record(bytes)?;
    Cursor(&bytes[HEADER..]).expect(&[1, 0])
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Nothing is known yet.
    Joined,
    Hello {
        has_changed_cipher: bool,
    },
    /// The client has sent so many encrypted records of its handshake, and none was Finished.
    Certificate(u8),
    /// The client has finished, and the server has sent nothing since.
    Finished,
    /// The server has since sent only records of this size.
    Tickets(u16),
    Established,
}

#[derive(Default)]
struct Half {
    header: [u8; HEADER],
    filled: u8,
    left: u16,
    content: Content,
    is_lost: bool,
}

pub struct Tls {
    halves: [Half; 2],
    stage: Stage,
    client_pads: bool,
    has_alerted: bool,
}

impl Tls {
    /// A record from that side comes next.
    pub fn new(from: Party) -> Self {
        let mut tls = Self {
            halves: Default::default(),
            stage: Stage::Joined,
            client_pads: false,
            has_alerted: false,
        };
        tls.halves[from.other() as usize].is_lost = true;
        tls
    }

    pub fn lose(&mut self) {
        self.halves = [(); 2].map(|()| Half { is_lost: true, ..Half::default() });
        self.stage = Stage::Established;
    }

    /// Reads up to the end of a record. It fails if the bytes are not TLS after all.
    pub fn read(&mut self, from: Party, input: &mut Input) -> Verdict<Option<Piece>> {
        let half = &mut self.halves[from as usize];
        let at = input.at;
        if half.left > 0 {
            let length = input.skip(half.left.into());
            half.left -= length as u16;
            return Ok(Some(Piece { at, length, content: half.content, continues: true }));
        }
        if input.skipped > 0 || (half.is_lost && half.filled == 0 && !input.starts_call) {
            return Ok(Some(self.read_lost(from, input)));
        }
        let before = *input;
        let filled = usize::from(half.filled);
        let bytes = input.take(HEADER - filled);
        half.header[filled..filled + bytes.len()].copy_from_slice(bytes);
        match is_record(&half.header[..filled + bytes.len()]) {
            Ok(()) => (half.filled, half.is_lost) = (0, false),
            Err(Mismatch::TooShort) => {
                half.filled += bytes.len() as u8;
                return Ok(None);
            }
            Err(Mismatch::No) => {
                *input = before;
                require(half.is_lost)?;
                return Ok(Some(self.read_lost(from, input)));
            }
        }
        let [kind, _, _, high, low] = half.header;
        let size = u16::from_be_bytes([high, low]);
        let content = self.classify(from, kind, size);
        let half = &mut self.halves[from as usize];
        (half.left, half.content) = (size, content);
        Ok(Some(Piece { at: at - filled as u64, length: HEADER as u64, content, continues: false }))
    }

    /// Reads the rest of a chunk in which the records cannot be found.
    fn read_lost(&mut self, from: Party, input: &mut Input) -> Piece {
        let half = &mut self.halves[from as usize];
        let filled = u64::from(std::mem::take(&mut half.filled));
        let (at, continues) =
            (input.at - filled, !input.starts_call && half.content == Content::Data);
        let length = filled + input.skip_all();
        half.is_lost = true;
        half.content = match (from, self.stage) {
            (Party::Server, Stage::Hello { .. } | Stage::Certificate(_)) => Content::Control,
            (Party::Client, Stage::Hello { .. }) => Content::Control,
            (Party::Client, Stage::Certificate(_)) => {
                self.stage = Stage::Finished;
                Content::Control
            }
            (Party::Server, Stage::Tickets(size)) if length == u64::from(size) + HEADER as u64 => {
                Content::Ticket
            }
            (Party::Server, _) => {
                self.stage = Stage::Established;
                Content::Data
            }
            (Party::Client, _) => Content::Data,
        };
        Piece { at, length, content: half.content, continues }
    }

    fn classify(&mut self, from: Party, kind: u8, size: u16) -> Content {
        use Stage::*;
        let is_client = from == Party::Client;
        if kind != APPLICATION_DATA {
            self.stage = match (self.stage, kind) {
                (Joined, HANDSHAKE) => Hello { has_changed_cipher: false },
                (Joined | Hello { .. }, CHANGE_CIPHER_SPEC) if is_client => {
                    Hello { has_changed_cipher: true }
                }
                (Hello { has_changed_cipher: true }, HANDSHAKE)
                    if is_client && size <= MAX_OLD_FINISHED =>
                {
                    Established
                }
                (stage, _) => stage,
            };
            return Content::Control;
        }
        self.client_pads |=
            is_client && size == PADDED_FINISHED && matches!(self.stage, Hello { .. });
        let may_pad = self.has_alerted || (is_client && self.client_pads);
        if size == ALERT || (size == PADDED_ALERT && may_pad) {
            self.has_alerted = true;
            return Content::Control;
        }
        let content;
        (self.stage, content) = match self.stage {
            Hello { .. } | Certificate(_) if !is_client => return Content::Control,
            Hello { .. } | Certificate(_) if FINISHED.contains(&size) => {
                (Finished, Content::Control)
            }
            Hello { .. } => (Certificate(1), Content::Control),
            Certificate(1) if is_signature(size) => (Certificate(2), Content::Control),
            // The certificate's record held the rest of the handshake too.
            Certificate(_) => (Finished, Content::Data),
            Finished if is_client => return Content::Data,
            // Tickets come in one burst. Two answers of one size have a request between them.
            Tickets(_) if is_client => (Established, Content::Data),
            Finished if size <= MAX_TICKET => (Tickets(size), Content::DataOrTicket),
            Tickets(first) if size == first => (Tickets(size), Content::Ticket),
            _ => (Established, Content::Data),
        };
        content
    }
}

/// Returns whether a CertificateVerify message can have that size: with Ed25519, ECDSA or RSA.
fn is_signature(size: u16) -> bool {
    matches!(size, 89 | 94..=97 | 126..=129 | 162..=164 | 281 | 409 | 537)
}
