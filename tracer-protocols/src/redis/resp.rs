//! Splits RESP into lines and bulk strings.

use std::borrow::Cow;

use super::commands::MAX_WORD;
use crate::session::Stop;
use crate::wire::{Input, Lines, number};

/// Enough for an error's code, or for an inline command's first words.
const MAX_LINE: usize = 96;
const MAX_BULK: u64 = 1 << 32;

pub enum Item<'a> {
    Line(Cow<'a, [u8]>),
    /// A bulk string. It is empty unless it is short, was wanted and was seen whole.
    Bulk(Cow<'a, [u8]>),
}

#[derive(Default)]
pub struct Reader {
    lines: Lines,
    /// What is left of a bulk string and its line break.
    left: u64,
    is_wanted: bool,
    held: Vec<u8>,
}

impl Reader {
    pub fn is_between(&self) -> bool {
        self.left == 0 && self.lines.is_between()
    }

    /// Says that a bulk string of that length comes next.
    pub fn expect_bulk(&mut self, length: &[u8], is_wanted: bool) -> Result<(), Stop> {
        let length = count(length)?;
        (self.left, self.is_wanted) = (length + 2, is_wanted && length <= MAX_WORD as u64);
        Ok(())
    }

    #[inline]
    pub fn read<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<Item<'a>>, Stop> {
        if self.left == 0 {
            return Ok(self.lines.read(input, MAX_LINE)?.map(Item::Line));
        }
        self.is_wanted &= input.skipped == 0;
        self.left -= input.skip(self.left.min(input.skipped));
        let bytes = input.take(self.left as usize);
        self.left -= bytes.len() as u64;
        if self.left == 0 && bytes.last().is_some_and(|&last| last != b'\n') {
            return Err(Stop::Garbage);
        }
        if self.is_wanted && (self.left > 0 || !self.held.is_empty()) {
            self.held.extend_from_slice(bytes);
        }
        if self.left > 0 {
            return Ok(None);
        }
        let mut held = std::mem::take(&mut self.held);
        held.truncate(held.len().saturating_sub(2));
        Ok(Some(Item::Bulk(match self.is_wanted {
            false => Cow::default(),
            true if held.is_empty() => bytes[..bytes.len().saturating_sub(2)].into(),
            true => held.into(),
        })))
    }

    pub fn pass(&mut self, bytes: u64) -> bool {
        let fits = bytes < self.left;
        if fits {
            (self.left, self.is_wanted) = (self.left - bytes, false);
        }
        fits
    }

    pub fn heap_bytes(&self) -> usize {
        self.lines.heap_bytes() + self.held.capacity()
    }
}

pub fn count(digits: &[u8]) -> Result<u64, Stop> {
    number(digits, 10).filter(|&count| count < MAX_BULK).ok_or(Stop::Garbage)
}
