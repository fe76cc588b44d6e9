//! Derives aliases for names from a secret key. Without the key, nobody can test whether a guessed
//! name has a given alias.

use std::ops::Range;

use sha2::{Digest, Sha256};

/// An alias has 40 bits, so among 10,000 names, two share an alias in one of 20,000 traces.
const NAME_DIGITS: usize = 10;

pub(crate) struct Aliases {
    key: [u8; 32],
}

impl Aliases {
    pub(crate) fn new(key: &str) -> Self {
        Self { key: Sha256::digest(key).into() }
    }

    /// The key comes last, so that one digest cannot be extended into another.
    fn digest(&self, kind: &str, value: &[u8]) -> [u8; 32] {
        let hasher = Sha256::new().chain_update(kind).chain_update([0]).chain_update(value);
        hasher.chain_update(self.key).finalize().into()
    }

    /// Returns an alias such as `host-3fa9c2d10b`.
    pub(crate) fn name(&self, kind: &str, name: &str) -> String {
        format!("{kind}-{}", &hex::encode(self.digest(kind, name.as_bytes()))[..NAME_DIGITS])
    }

    /// Returns a hexadecimal alias of about the same length as `id`, and no longer than a
    /// container's id.
    pub(crate) fn id(&self, id: &str) -> String {
        hex::encode(self.digest("id", id.as_bytes()))[..id.len().clamp(NAME_DIGITS, 64)].into()
    }

    pub(crate) fn number(&self, kind: &str, number: i64, range: Range<i64>) -> i64 {
        let digest = self.digest(kind, &number.to_le_bytes());
        let bits = digest[..7].iter().fold(0, |bits, &byte| bits << 8 | i64::from(byte));
        range.start + bits % (range.end - range.start)
    }
}
