//! The part of a chunk that has not been read yet.

/// A hole, which may be empty, and then bytes.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    /// The position in the stream.
    pub at: u64,
    pub skipped: u64,
    pub bytes: &'a [u8],
    pub starts_call: bool,
    pub ends_call: bool,
}

impl<'a> Input<'a> {
    /// Bytes from the start of a call, which were held back until they were recognized.
    pub fn replay(at: u64, bytes: &'a [u8]) -> Self {
        Self { at, skipped: 0, bytes, starts_call: true, ends_call: false }
    }

    pub fn len(&self) -> u64 {
        self.skipped + self.bytes.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the next byte, unless it lies in the hole.
    pub fn peek(&self) -> Option<u8> {
        self.bytes.first().copied().filter(|_| self.skipped == 0)
    }

    /// Takes up to `count` bytes. In front of a hole there are none.
    pub fn take(&mut self, count: usize) -> &'a [u8] {
        if self.skipped > 0 {
            return &[];
        }
        let taken = super::prefix(self.bytes, count);
        self.skip(taken.len() as u64);
        taken
    }

    /// Passes up to `count` bytes, copied or not, and returns how many.
    pub fn skip(&mut self, count: u64) -> u64 {
        let count = count.min(self.len());
        let in_hole = count.min(self.skipped);
        self.skipped -= in_hole;
        self.bytes = &self.bytes[(count - in_hole) as usize..];
        self.at += count;
        self.starts_call &= count == 0;
        count
    }

    pub fn skip_all(&mut self) -> u64 {
        self.skip(u64::MAX)
    }
}
