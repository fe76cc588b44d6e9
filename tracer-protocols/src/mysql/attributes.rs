//! The attributes that MySQL 8 lets a client put before the text of a query.

use super::integer;
use crate::names::trace_id;
use crate::wire::{Cursor, Mismatch, Verdict, require};

const MAX_ATTRIBUTES: usize = 32;

fn string<'a>(cursor: &mut Cursor<'a>) -> Verdict<&'a [u8]> {
    let length = integer(cursor)?;
    cursor.take(length)
}

/// Passes the attributes, if there are any, and returns the trace id among them.
pub fn skip(cursor: &mut Cursor) -> Verdict<Option<[u8; 16]>> {
    // Their count is followed by a 1, which no statement has.
    let count = match *cursor.0 {
        [count, 1, ..] => usize::from(count),
        [] | [..b' '] => return Err(Mismatch::TooShort),
        _ => return Ok(None),
    };
    require(count <= MAX_ATTRIBUTES)?;
    cursor.take(2)?;
    if count == 0 {
        return Ok(None);
    }
    let nulls = cursor.take(count.div_ceil(8))?;
    cursor.expect(&[1])?;
    let mut declarations = *cursor;
    for _ in 0..count {
        cursor.take(2)?;
        string(cursor)?;
    }
    let mut found = None;
    for index in 0..count {
        let (kind, name) = (declarations.take(2)?[0], string(&mut declarations)?);
        let value = match kind {
            _ if nulls[index / 8] >> (index % 8) & 1 == 1 => continue,
            6 => continue,
            1 => cursor.take(1)?,
            2 | 13 => cursor.take(2)?,
            3 | 4 | 9 => cursor.take(4)?,
            5 | 8 => cursor.take(8)?,
            // Dates and times have their length first, as strings do.
            _ => string(cursor)?,
        };
        if name == b"traceparent" {
            found = trace_id(value);
        }
    }
    Ok(found)
}
