//! Records laid end to end, as a BPF ring lays them: a word whose low half is the length in bytes,
//! then the record, padded to whole words.

use std::ops::Range;

/// Never grows, so filling it allocates nothing.
pub struct RecordBuffer {
    words: Vec<u64>,
    capacity: usize,
}

impl RecordBuffer {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { words: Vec::with_capacity(bytes / 8), capacity: bytes / 8 }
    }

    /// How many words a record of `len` bytes takes.
    pub const fn words_for(len: usize) -> usize {
        1 + len.div_ceil(8)
    }

    /// Where the next record will begin, in words.
    pub fn position(&self) -> usize {
        self.words.len()
    }

    /// In bytes.
    pub fn room(&self) -> usize {
        (self.capacity - self.words.len()) * 8
    }

    pub fn clear(&mut self) {
        self.words.clear();
    }

    /// Adds a record, made of `head` and `tail`, if it fits.
    pub fn push(&mut self, head: &[u8], tail: &[u8]) -> bool {
        let fits = Self::words_for(head.len() + tail.len()) * 8 <= self.room();
        if fits {
            append(&mut self.words, head, tail);
        }
        fits
    }

    /// Adds words that are laid out already. The caller has checked that they fit.
    pub fn extend(&mut self, words: &[u64]) {
        self.words.extend_from_slice(words);
    }

    /// The time of each record among these words, and where it begins.
    pub fn positions(&self, words: Range<usize>) -> impl Iterator<Item = (u64, usize)> {
        let mut next = words.start;
        self.records(words).map(move |(ts, record)| {
            let start = next;
            next += Self::words_for(record.len());
            (ts, start)
        })
    }

    #[inline]
    pub fn records(&self, words: Range<usize>) -> Records<'_> {
        Records(self.words.get(words).unwrap_or_default())
    }
}

pub(super) fn append(words: &mut Vec<u64>, head: &[u8], tail: &[u8]) {
    let (start, len) = (words.len(), head.len() + tail.len());
    words.resize(start + RecordBuffer::words_for(len), 0);
    words[start] = len as u64;
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words[start + 1..]);
    bytes[..head.len()].copy_from_slice(head);
    bytes[head.len()..len].copy_from_slice(tail);
}

/// Yields each record's time and bytes.
#[derive(Clone, Default)]
pub struct Records<'a>(pub(super) &'a [u64]);

impl<'a> Iterator for Records<'a> {
    type Item = (u64, &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let len = *self.0.first()? as u32 as usize;
        let (record, rest) = self.0.split_at_checked(RecordBuffer::words_for(len))?;
        self.0 = rest;
        Some((*record.get(1)?, &bytemuck::cast_slice(&record[1..])[..len]))
    }
}
