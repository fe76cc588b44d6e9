//! Redis's protocol, RESP2 and RESP3.

mod answers;
mod commands;
mod requests;
mod resp;

use tracer_format::schema::Protocol;

use self::answers::Answers;
pub use self::commands::Commands;
use self::commands::{Kind, MAX_WORD, is_command};
use self::requests::Calls;
use crate::Names;
use crate::party::Party;
use crate::queue::{Queue, Requests};
use crate::reporter::Reporter;
use crate::session::{Parser, Stop};
use crate::wire::{Cursor, Input, Mismatch, Verdict, number, require, upper};

/// Judges whether the bytes begin an array with a command, or two inline commands.
pub fn is_request(bytes: &[u8]) -> Verdict {
    if bytes.starts_with(b"*") {
        return is_array(bytes);
    }
    // One alone is too like other protocols' commands. Its answer decides.
    let mut cursor = Cursor(bytes);
    let first = inline_command(&mut cursor)?;
    let second = inline_command(&mut cursor)?;
    require(first.iter().chain(second).all(u8::is_ascii_uppercase))
}

fn is_array(bytes: &[u8]) -> Verdict {
    let mut cursor = Cursor(bytes);
    let mut header = |kind| {
        cursor.expect(kind)?;
        let count = number(cursor.run(7, |byte| byte.is_ascii_digit())?, 10).filter(|&it| it > 0);
        cursor.expect(b"\r\n")?;
        count.ok_or(Mismatch::No)
    };
    header(b"*")?;
    let length = header(b"$")? as usize;
    require(length <= MAX_WORD && is_command(upper(cursor.take(length)?, &mut [0; MAX_WORD])))?;
    cursor.expect(b"\r\n")
}

/// Reads a line that begins with a command, and returns that.
fn inline_command<'a>(cursor: &mut Cursor<'a>) -> Verdict<&'a [u8]> {
    let word = cursor.run(MAX_WORD, |byte| byte.is_ascii_alphabetic())?;
    require(word.len() >= 3 && b" \r\n".contains(&cursor.0[0]))?;
    require(is_command(upper(word, &mut [0; MAX_WORD])))?;
    let rest = cursor.run(256, |byte| byte >= b' ' || byte == b'\r')?;
    require(memchr::memmem::find(rest, b" HTTP/").is_none())?;
    cursor.expect(b"\n").map(|()| word)
}

/// Returns whether a client's bytes are an inline command, given the first byte of their answer.
pub fn is_inline_exchange(request: &[u8], answer: u8) -> bool {
    // POP3 has these commands, and answers as Redis does.
    let is_pop3 =
        |word: &[u8]| word.eq_ignore_ascii_case(b"AUTH") || word.eq_ignore_ascii_case(b"QUIT");
    b"+-:$*%".contains(&answer)
        && inline_command(&mut Cursor(request)).is_ok_and(|word| !is_pop3(word))
}

/// Judges whether the bytes begin a command of a client that is known to send inline ones.
fn is_any_request(bytes: &[u8]) -> Verdict {
    match bytes.first() {
        Some(b'*') => is_array(bytes),
        _ => require(inline_command(&mut Cursor(bytes))?.iter().all(u8::is_ascii_uppercase)),
    }
}

#[derive(Default)]
struct Call {
    kind: Kind,
    /// How many channels are yet to be confirmed.
    channels: u64,
}

#[derive(Default)]
pub struct Redis {
    open: Queue<Call>,
    calls: Calls,
    answers: Answers,
}

impl Parser for Redis {
    fn protocol(&self) -> Protocol {
        Protocol::Redis
    }

    fn read_requests(
        &mut self,
        input: &mut Input,
        names: &mut Names,
        out: &mut Reporter,
    ) -> Result<(), Stop> {
        while !input.is_empty() {
            self.calls.read(input, &mut self.open, names, out)?;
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
            self.answers.read(input, &mut self.open, names, out)?;
        }
        Ok(())
    }

    fn recognizer(&self) -> Option<fn(&[u8]) -> Verdict> {
        // A word of an array, or a value, can look like an inline command.
        Some(if self.calls.is_inline { is_any_request } else { is_array })
    }

    fn restart(&mut self, from: Party) {
        if from == Party::Client { self.calls.restart() } else { self.answers.restart() }
    }

    fn pass(&mut self, from: Party, bytes: u64) -> bool {
        if from == Party::Client {
            self.calls.reader.pass(bytes)
        } else {
            self.answers.reader.pass(bytes)
        }
    }

    fn requests(&self) -> &dyn Requests {
        &self.open
    }

    fn requests_mut(&mut self) -> &mut dyn Requests {
        &mut self.open
    }

    fn heap_bytes(&self) -> usize {
        self.calls.reader.heap_bytes() + self.answers.reader.heap_bytes()
    }
}
