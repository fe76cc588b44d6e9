//! Looks for the beginning of a message at the start of each call.

use super::{Input, Mismatch, Verdict, prefix};

/// The most bytes that are needed to recognize a message.
pub const WINDOW: usize = 512;

#[derive(Default)]
pub struct Sniffer {
    /// The bytes of earlier chunks that were too few to tell.
    pub held: Vec<u8>,
    /// Where the latest candidate began.
    pub at: u64,
    /// A bit for each of the first held bytes that began a later call, and so is a candidate too.
    starts: u64,
}

impl Sniffer {
    /// Judges the candidate that `input` continues or begins. After a match, the message consists of
    /// [`Self::held`] and then `input`.
    pub fn offer<T>(&mut self, input: &Input, judge: impl Fn(&[u8]) -> Verdict<T>) -> Verdict<T> {
        let judge = |bytes: &[u8]| match judge(bytes) {
            Err(Mismatch::TooShort) if bytes.len() >= WINDOW => Err(Mismatch::No),
            verdict => verdict,
        };
        while !self.held.is_empty() && input.skipped == 0 {
            let before = self.held.len();
            self.held.extend_from_slice(prefix(input.bytes, WINDOW - before));
            let verdict = judge(&self.held);
            if matches!(verdict, Err(Mismatch::TooShort)) {
                self.starts |= u64::from(input.starts_call).unbounded_shl(before as u32);
                return verdict;
            }
            self.held.truncate(before);
            if verdict.is_ok() {
                return verdict;
            }
            let next =
                if self.starts == 0 { before } else { self.starts.trailing_zeros() as usize };
            self.held.drain(..next);
            self.at += next as u64;
            self.starts = self.starts.unbounded_shr(next as u32) & !1;
        }
        self.clear();
        if !input.starts_call || input.skipped > 0 {
            return Err(Mismatch::No);
        }
        self.at = input.at;
        let verdict = judge(prefix(input.bytes, WINDOW));
        if matches!(verdict, Err(Mismatch::TooShort)) {
            self.held.extend_from_slice(input.bytes);
        }
        verdict
    }

    pub fn clear(&mut self) {
        (self.held, self.starts) = (Vec::new(), 0);
    }
}
