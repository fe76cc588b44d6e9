//! The server's packets.

use tracer_format::schema::RequestEnded;

use super::{Expected, HEADER, MAX_PACKET, Mysql, Stage, header, integer};
use crate::Names;
use crate::party::Party;
use crate::reporter::Reporter;
use crate::session::{Next, Stop};
use crate::wire::{Cursor, Input, Verdict};

const OK: u8 = 0x00;
const FILE: u8 = 0xfb;
const EOF: u8 = 0xfe;
const ERROR: u8 = 0xff;
/// The length of an EOF. With `CLIENT_DEPRECATE_EOF`, a result ends with a longer packet.
const OLD_EOF: usize = 5;
/// Enough to reach an OK's flags.
const MAX_WANTED: usize = 24;

const MORE_RESULTS: usize = 0x08;
const CURSOR_EXISTS: usize = 0x40;

/// Returns the status flags of an OK or an EOF.
fn flags(body: &[u8], length: usize) -> Verdict<usize> {
    let mut cursor = Cursor(body);
    cursor.take(1)?;
    if length == OLD_EOF {
        cursor.take(2)?;
    } else {
        integer(&mut cursor)?;
        integer(&mut cursor)?;
    }
    cursor.little_endian(2)
}

pub fn ends_with_last_eof(tail: &[u8]) -> bool {
    match tail {
        [.., 5, 0, 0, _, EOF, _, _, flags, _] | [.., 7, 0, 0, _, EOF, 0, 0, flags, _, _, _] => {
            usize::from(*flags) & MORE_RESULTS == 0
        }
        _ => false,
    }
}

impl Mysql {
    pub(super) fn read_answer(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        let mut at = input.at;
        if !self.answers.in_body() {
            if !self.answers.read_header(input, HEADER)? {
                return Ok(());
            }
            at = input.at - HEADER as u64;
            self.check_header(names, out)?;
        }
        let body = self.answers.read_body(input);
        let (length, sequence) = header(&self.answers);
        if self.is_late_eof(length, sequence) {
            self.has_eofs = Some(true);
            return Ok(());
        }
        self.open.answered(input.at - at, out);
        let Some(body) = body else { return Ok(()) };
        if let Some(request) = self.open.front_mut() {
            request.detail.sequence = Some(sequence.wrapping_add(1));
        }
        if std::mem::replace(&mut self.continues[Party::Server as usize], length == MAX_PACKET) {
            return Ok(());
        }
        if let Stage::Authentication { will_compress } = self.stage {
            return match body.first() {
                Some(&OK) if will_compress => Err(Stop::Switch(Next::Opaque)),
                Some(&(OK | ERROR)) => {
                    self.stage = Stage::Commands;
                    Ok(())
                }
                _ => Ok(()),
            };
        }
        let is_last_of_call = input.is_empty() && input.ends_call;
        self.packet(&body, length, is_last_of_call, names, out)
    }

    fn check_header(&mut self, names: &mut Names, out: &mut Reporter) -> Result<(), Stop> {
        let (length, sequence) = header(&self.answers);
        if length != OLD_EOF
            && self.open.front().is_some_and(|it| it.detail.expected == Expected::Eof)
        {
            self.has_eofs = Some(false);
            self.succeed(names, out);
        }
        match self.open.front().map(|request| request.detail.sequence) {
            Some(Some(expected)) if expected != sequence && !self.is_late_eof(length, sequence) => {
                return Err(Stop::Garbage);
            }
            None if self.stage == Stage::Commands && sequence == 1 => {
                out.ledger.pairing.note_stray()
            }
            _ => {}
        }
        self.answers.expect_body(length, MAX_WANTED);
        Ok(())
    }

    /// Returns whether a packet is the EOF of a prepared statement that was taken to have none.
    fn is_late_eof(&self, length: usize, sequence: u8) -> bool {
        let is_awaited =
            self.open.front().is_some_and(|it| it.detail.sequence.is_none_or(|it| it == sequence));
        self.may_owe_eof && length == OLD_EOF && sequence > 1 && !is_awaited
    }

    fn succeed(&mut self, names: &mut Names, out: &mut Reporter) {
        if let Some(request) = self.open.front_mut() {
            request.status = names.status("OK", false);
        }
        self.open.end(0, RequestEnded::Response, out);
    }

    fn packet(
        &mut self,
        body: &[u8],
        length: usize,
        is_last_of_call: bool,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        self.may_owe_eof = false;
        let Some(request) = self.open.front_mut() else { return Ok(()) };
        let is_trusted = out.trusts(request);
        let command = &mut request.detail;
        // A hole may hide the first bytes of a packet. Only a long one is then sure to be a row.
        let kind = match (body.first(), command.expected) {
            (Some(&kind), _) => kind,
            (None, Expected::Columns | Expected::Rows) if length > 1024 => 1,
            (None, _) => return Err(Stop::Hole),
        };
        let is_eof = kind == EOF && length < MAX_PACKET;
        let flags = || flags(body, length).map_err(|_| Stop::Hole);
        let after_result = |flags: usize| (flags & MORE_RESULTS != 0).then_some(Expected::Result);
        let next = match (command.expected, kind) {
            // MariaDB reports progress as an error with no number.
            (_, ERROR) if body.starts_with(&[ERROR; 3]) => return Ok(()),
            (_, ERROR) => {
                let number = Cursor(&body[1..]).little_endian(2).map_err(|_| Stop::Hole)?;
                request.status = names.numbered_status(number as u16, true);
                self.open.end(0, RequestEnded::Response, out);
                return Ok(());
            }
            (Expected::Packet | Expected::Eof, _) => None,
            (Expected::Result, OK) => after_result(flags()?),
            (Expected::Result, FILE) => {
                (self.stage, command.sequence) = (Stage::File, None);
                Some(Expected::Result)
            }
            (Expected::Result, _) if is_eof => None,
            (Expected::Result, _) if length <= 10 => Some(Expected::Columns),
            (Expected::Columns, _) if is_eof && length == OLD_EOF => {
                self.has_eofs = Some(true);
                (flags()? & CURSOR_EXISTS == 0).then_some(Expected::Rows)
            }
            (Expected::Columns | Expected::Rows, _) if is_eof => {
                self.has_eofs = Some(length == OLD_EOF);
                after_result(flags()?)
            }
            (Expected::Columns | Expected::Rows, _) => return Ok(()),
            (Expected::Prepared, OK) => {
                let mut cursor = Cursor(&body[1..]);
                let mut field = |size| cursor.little_endian(size).map_err(|_| Stop::Hole);
                let (id, definitions) = (field(4)?, field(2)? + field(2)?);
                match command.statement.take().filter(|_| is_trusted) {
                    Some(statement) => self.statements.insert(id as u64, statement),
                    None => self.statements.note_missed(),
                }
                (definitions > 0).then_some(Expected::Definitions(definitions as u32))
            }
            (Expected::Definitions(_), _) if is_eof => {
                self.has_eofs = Some(true);
                return Ok(());
            }
            (Expected::Definitions(1), _) => {
                self.may_owe_eof = self.has_eofs.is_none() && is_last_of_call;
                self.has_eofs.unwrap_or(!is_last_of_call).then_some(Expected::Eof)
            }
            (Expected::Definitions(left), _) => Some(Expected::Definitions(left - 1)),
            (Expected::Result | Expected::Prepared, _) => return Err(Stop::Garbage),
        };
        match next {
            Some(next) => command.expected = next,
            None => self.succeed(names, out),
        }
        Ok(())
    }
}
