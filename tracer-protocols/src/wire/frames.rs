//! Messages that have a header with their length.

use std::borrow::Cow;

use super::Input;
use crate::session::Stop;

#[derive(Default)]
pub struct Frames {
    /// The header of the current frame, or as much of it as has come.
    pub header: [u8; 9],
    filled: u8,
    in_body: bool,
    left: u32,
    /// How much more of the body is wanted.
    wanted: u32,
    held: Vec<u8>,
}

impl Frames {
    pub fn is_between(&self) -> bool {
        self.filled == 0 && !self.in_body
    }

    pub fn in_body(&self) -> bool {
        self.in_body
    }

    /// Returns whether the header is whole. The caller must then call [`Self::expect_body`].
    #[inline]
    pub fn read_header(&mut self, input: &mut Input, size: usize) -> Result<bool, Stop> {
        if input.skipped > 0 {
            return Err(Stop::Hole);
        }
        let filled = usize::from(self.filled);
        // A copy of a fixed size is quicker.
        if let (0, Some(header)) = (filled, input.bytes.first_chunk()) {
            self.header = *header;
            input.skip(size as u64);
            return Ok(true);
        }
        let bytes = input.take(size.saturating_sub(filled));
        self.header[filled..filled + bytes.len()].copy_from_slice(bytes);
        self.filled += bytes.len() as u8;
        Ok(usize::from(self.filled) >= size)
    }

    /// Says how long the body is, and how much of its beginning is wanted.
    pub fn expect_body(&mut self, length: usize, wanted: usize) {
        (self.filled, self.in_body) = (0, true);
        (self.left, self.wanted) = (length as u32, wanted.min(length) as u32);
    }

    /// Returns the wanted part of the body, up to its first hole, once all of the body has passed.
    #[inline]
    pub fn read_body<'a>(&mut self, input: &mut Input<'a>) -> Option<Cow<'a, [u8]>> {
        if input.skipped > 0 {
            self.wanted = 0;
        }
        let bytes = input.take(self.wanted as usize);
        self.wanted -= bytes.len() as u32;
        self.left -= bytes.len() as u32;
        self.left -= input.skip(self.left.into()) as u32;
        self.in_body = self.left > 0;
        if !self.in_body && self.held.is_empty() {
            return Some(bytes.into());
        }
        self.held.extend_from_slice(bytes);
        (!self.in_body).then(|| std::mem::take(&mut self.held).into())
    }

    /// Passes bytes that were not seen, if the body goes on after them.
    pub fn pass(&mut self, bytes: u64) -> bool {
        let fits = self.in_body && bytes < self.left.into();
        if fits {
            (self.left, self.wanted) = (self.left - bytes as u32, 0);
        }
        fits
    }

    pub fn heap_bytes(&self) -> usize {
        self.held.capacity()
    }
}
