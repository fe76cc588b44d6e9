//! A buffer of records laid end to end, as in a BPF ring. Each has a header word whose low half is
//! its length in bytes, and is padded to whole words.

use std::ops::Range;

/// The buffer has a fixed capacity, so filling it never allocates.
pub struct RecordBuffer {
    words: Vec<u64>,
    capacity: usize,
}

impl RecordBuffer {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { words: Vec::with_capacity(bytes / 8), capacity: bytes / 8 }
    }

    /// Returns how many words a record of `len` bytes takes, with its header.
    pub const fn words_for(len: usize) -> usize {
        1 + len.div_ceil(8)
    }

    /// Returns where the next record will begin, in words.
    pub fn position(&self) -> usize {
        self.words.len()
    }

    pub fn free_bytes(&self) -> usize {
        (self.capacity - self.words.len()) * 8
    }

    pub fn clear(&mut self) {
        self.words.clear();
    }

    /// Adds a record that consists of `head` and `tail`. Returns false if it does not fit.
    pub fn push(&mut self, head: &[u8], tail: &[u8]) -> bool {
        let fits = Self::words_for(head.len() + tail.len()) * 8 <= self.free_bytes();
        if fits {
            append(&mut self.words, head, tail);
        }
        fits
    }

    /// Adds records that already have this layout. The caller must have checked that they fit.
    pub fn extend(&mut self, words: &[u64]) {
        self.words.extend_from_slice(words);
    }

    /// Returns the time and the starting position of each record among these words.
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
    let start = words.len();
    let len = head.len() + tail.len();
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
