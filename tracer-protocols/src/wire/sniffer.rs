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
}

impl Sniffer {
    /// Judges the candidate that `input` continues or begins. After a match, the message consists of
    /// [`Self::held`] and then `input`.
    pub fn offer<T>(&mut self, input: &Input, judge: impl Fn(&[u8]) -> Verdict<T>) -> Verdict<T> {
        let judge = |bytes: &[u8]| match judge(bytes) {
            Err(Mismatch::TooShort) if bytes.len() >= WINDOW => Err(Mismatch::No),
            verdict => verdict,
        };
        let before = self.held.len();
        if before > 0 && input.skipped == 0 {
            self.held.extend_from_slice(prefix(input.bytes, WINDOW - before));
            match judge(&self.held) {
                Err(Mismatch::No) => {}
                Err(Mismatch::TooShort) => return Err(Mismatch::TooShort),
                found => {
                    self.held.truncate(before);
                    return found;
                }
            }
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
        self.held = Vec::new();
    }
}
