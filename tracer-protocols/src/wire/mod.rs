//! Cuts a stream into lines and frames, however it was split into calls.

mod cursor;
mod frames;
mod input;
mod lines;
mod sniffer;

pub use cursor::{Cursor, Mismatch, Verdict, require};
pub use frames::Frames;
pub use input::Input;
pub use lines::Lines;
pub use sniffer::{Sniffer, WINDOW};

/// Parses a number that has only digits.
pub fn number(digits: &[u8], radix: u32) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    digits.iter().try_fold(0u64, |sum, &digit| {
        sum.checked_mul(radix.into())?.checked_add(char::from(digit).to_digit(radix)?.into())
    })
}

/// Returns the word in capitals, or nothing if it does not fit in `buffer`.
pub fn upper<'a>(word: &[u8], buffer: &'a mut [u8]) -> &'a [u8] {
    let Some(buffer) = buffer.get_mut(..word.len()) else { return &[] };
    buffer.copy_from_slice(word);
    buffer.make_ascii_uppercase();
    buffer
}

pub fn prefix(bytes: &[u8], length: usize) -> &[u8] {
    &bytes[..bytes.len().min(length)]
}

pub fn hash(value: impl std::hash::Hash) -> u64 {
    std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, value)
}
