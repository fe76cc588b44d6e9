//! Reads the fields of a message that may be cut short.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    No,
    /// It matches as far as it goes.
    TooShort,
}

pub type Verdict<T = ()> = Result<T, Mismatch>;

pub fn require(condition: bool) -> Verdict {
    if condition { Ok(()) } else { Err(Mismatch::No) }
}

#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, count: usize) -> Verdict<&'a [u8]> {
        self.0.split_off(..count).ok_or(Mismatch::TooShort)
    }

    pub fn byte(&mut self) -> Verdict<u8> {
        Ok(self.take(1)?[0])
    }

    pub fn big_endian(&mut self, size: usize) -> Verdict<usize> {
        Ok(self.take(size)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }

    pub fn little_endian(&mut self, size: usize) -> Verdict<usize> {
        Ok(self.take(size)?.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }

    pub fn expect(&mut self, bytes: &[u8]) -> Verdict {
        require(self.0.iter().zip(bytes).all(|(one, other)| one == other))?;
        self.take(bytes.len()).map(drop)
    }

    /// Takes up to `max` bytes that pass the test. One that does not must follow.
    pub fn run(&mut self, max: usize, test: impl Fn(u8) -> bool) -> Verdict<&'a [u8]> {
        let length = self.0.iter().take(max + 1).take_while(|&&byte| test(byte)).count();
        require(length <= max)?;
        if length == self.0.len() { Err(Mismatch::TooShort) } else { self.take(length) }
    }

    /// Takes a string and the NUL that ends it.
    pub fn c_string(&mut self) -> Verdict<&'a [u8]> {
        let length = memchr::memchr(0, self.0).ok_or(Mismatch::TooShort)?;
        Ok(&self.take(length + 1)?[..length])
    }
}
