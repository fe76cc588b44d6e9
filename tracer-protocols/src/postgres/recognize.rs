//! Finds PostgreSQL's messages in a stream whose framing is not known.

use crate::names::sql::{Dialect, is_statement};
use crate::wire::{Cursor, Mismatch, Verdict, WINDOW, prefix, require};

pub const SSL_REQUEST: usize = 80_877_103;
pub const GSS_REQUEST: usize = 80_877_104;
const CANCEL_REQUEST: usize = 80_877_102;
const MAX_NAME: usize = 128;

pub fn is_startup(bytes: &[u8]) -> Verdict {
    let mut cursor = Cursor(bytes);
    cursor.expect(&[0, 0])?;
    match (cursor.big_endian(2)?, cursor.big_endian(4)?) {
        (8, SSL_REQUEST | GSS_REQUEST) | (16.., CANCEL_REQUEST) => Ok(()),
        (12..10_000, 0x3_0000..=0x3_270f) => {
            let parameter =
                cursor.run(64, |byte| byte.is_ascii_alphabetic() || b"_.".contains(&byte))?;
            require(parameter.len() >= 4)?;
            cursor.expect(&[0])
        }
        _ => Err(Mismatch::No),
    }
}

/// Returns a message's type, the length of its body, and what there is of it.
fn message<'a>(bytes: &'a [u8], kinds: &[u8]) -> Verdict<(u8, usize, Cursor<'a>)> {
    let mut cursor = Cursor(bytes);
    let kind = cursor.byte()?;
    require(kinds.contains(&kind))?;
    cursor.expect(&[0])?;
    let length = cursor.big_endian(3)?.checked_sub(4).ok_or(Mismatch::No)?;
    Ok((kind, length, Cursor(prefix(cursor.0, length))))
}

fn name(cursor: &mut Cursor) -> Verdict {
    cursor.run(MAX_NAME, |byte| (b' '..0x7f).contains(&byte))?;
    cursor.expect(&[0])
}

fn statement(cursor: Cursor) -> Verdict {
    match { cursor }.c_string() {
        Ok(text) => is_statement(text, Dialect::Postgres, true),
        Err(_) => is_statement(cursor.0, Dialect::Postgres, false),
    }
}

fn bind(cursor: &mut Cursor) -> Verdict {
    let formats = |cursor: &mut Cursor| {
        let count = cursor.big_endian(2)?;
        (0..count).try_for_each(|_| require(cursor.big_endian(2)? <= 1)).map(|()| count)
    };
    let format_count = formats(cursor)?;
    let parameters = cursor.big_endian(2)?;
    require(format_count <= 1 || format_count == parameters)?;
    for _ in 0..parameters {
        let length = cursor.big_endian(4)?;
        if length != u32::MAX as usize {
            require(length < 1 << 24)?;
            cursor.take(length)?;
        }
    }
    formats(cursor).map(drop)
}

/// Judges whether the bytes begin a request, on a connection that could be anything.
pub fn is_request(bytes: &[u8]) -> Verdict {
    let (kind, length, mut body) = message(bytes, b"QPBd")?;
    let is_whole = body.0.len() == length;
    let verdict = match kind {
        b'Q' if is_whole && body.0.last() != Some(&0) => Err(Mismatch::No),
        b'Q' => statement(body),
        b'P' => name(&mut body).and_then(|()| statement(body)),
        // A standby's status.
        b'd' => require(length == 34).and_then(|()| body.expect(b"r")),
        _ => name(&mut body).and_then(|()| name(&mut body)).and_then(|()| match bind(&mut body) {
            Ok(()) => require(is_whole && body.0.is_empty()),
            Err(Mismatch::TooShort) if bytes.len() >= WINDOW && !is_whole => Ok(()),
            mismatch => mismatch,
        }),
    };
    verdict.map_err(|mismatch| if is_whole { Mismatch::No } else { mismatch })
}

/// The same, on a connection that is known to be PostgreSQL's.
pub fn is_message(bytes: &[u8]) -> Verdict {
    let (kind, length, mut body) = message(bytes, b"QPBDECSX")?;
    match kind {
        b'S' | b'X' => require(length == 0),
        b'D' | b'C' => {
            require(length <= MAX_NAME && matches!(body.byte()?, b'S' | b'P'))?;
            name(&mut body)
        }
        b'E' => require((5..MAX_NAME).contains(&length)).and_then(|()| name(&mut body)),
        b'Q' if length <= 2 => Ok(()),
        _ => is_request(bytes),
    }
}

pub fn ends_with_ready(bytes: &[u8]) -> bool {
    matches!(bytes, [.., b'Z', 0, 0, 0, 5, b'I' | b'T' | b'E'])
}
