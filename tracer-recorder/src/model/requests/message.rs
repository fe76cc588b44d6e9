//! The plaintext of one call of OpenSSL, put together from its records.

use std::ops::Range;

use crate::records::SslCall;

/// Its middle may be missing.
#[derive(Default)]
pub struct Message {
    pub len: u32,
    /// It filled its reader's buffer, and so may be only part of a TLS record.
    pub may_be_part: bool,
    head: Vec<u8>,
    skipped: u32,
    tail: Vec<u8>,
}

impl Message {
    pub fn new(call: &SslCall) -> Self {
        Self { len: call.len, may_be_part: call.has(SslCall::FILLED), ..Self::default() }
    }

    pub fn add(&mut self, skipped: u32, bytes: &[u8]) {
        if skipped > 0 {
            self.skipped += skipped + std::mem::take(&mut self.tail).len() as u32;
        }
        if self.skipped == 0 { &mut self.head } else { &mut self.tail }.extend(bytes);
    }

    pub fn is_whole(&self) -> bool {
        self.head.len() + self.skipped as usize + self.tail.len() == self.len as usize
    }

    /// Keeps only its length.
    pub fn forget_bytes(&mut self) {
        (self.head, self.skipped, self.tail) = (Vec::new(), self.len, Vec::new());
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.head.capacity() + self.tail.capacity()
    }

    /// Returns a range of it in two parts. Each is a number of missing bytes, and the bytes after them.
    pub fn parts(&self, range: Range<u32>) -> [(u32, &[u8]); 2] {
        let head_end = self.head.len() as u32;
        let tail_start = head_end + self.skipped;
        let clip = |from: u32, to: u32| {
            let [start, end] =
                [range.start, range.end].map(|at| (at.clamp(from, to) - from) as usize);
            start..end
        };
        let skipped = clip(head_end, tail_start).len() as u32;
        [(0, &self.head[clip(0, head_end)]), (skipped, &self.tail[clip(tail_start, self.len)])]
    }
}
