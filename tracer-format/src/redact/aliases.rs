//! Stand-ins for names. Whoever lacks the key cannot tell whether a guessed name has a given alias.

use std::ops::Range;

use sha2::{Digest, Sha256};

/// With 40 bits, two of 10,000 names have one alias once in 20,000 traces.
const NAME_DIGITS: usize = 10;

pub struct Aliases {
    key: [u8; 32],
}

impl Aliases {
    pub fn new(key: &str) -> Self {
        Self { key: Sha256::digest(key).into() }
    }

    /// The key comes last, so that one digest cannot be extended into another.
    fn digest(&self, kind: &str, value: &[u8]) -> [u8; 32] {
        let hasher = Sha256::new().chain_update(kind).chain_update([0]).chain_update(value);
        hasher.chain_update(self.key).finalize().into()
    }

    /// As in `host-3fa9c2d10b`.
    pub fn name(&self, kind: &str, name: &str) -> String {
        format!("{kind}-{}", &hex::encode(self.digest(kind, name.as_bytes()))[..NAME_DIGITS])
    }

    /// Hexadecimal, and as long as a container's id at most.
    pub fn id(&self, id: &str) -> String {
        hex::encode(self.digest("id", id.as_bytes()))[..id.len().clamp(NAME_DIGITS, 64)].into()
    }

    pub fn number(&self, kind: &str, number: i64, range: Range<i64>) -> i64 {
        let digest = self.digest(kind, &number.to_le_bytes());
        let bits = digest[..7].iter().fold(0, |bits, &byte| bits << 8 | i64::from(byte));
        range.start + bits % (range.end - range.start)
    }
}
