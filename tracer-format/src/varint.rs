//! Variable-length integers (LEB128), as Parquet's encodings and [`crate::block`] use them.

/// Appends `value` to `out`.
#[inline]
pub(crate) fn put(value: u64, out: &mut Vec<u8>) {
    // Writing to a `Vec` cannot fail.
    let _ = leb128::write::unsigned(out, value);
}

/// Reads a value from the front of `bytes`, and advances `bytes` past it.
#[inline]
pub(crate) fn take(bytes: &mut &[u8]) -> Result<u64, leb128::read::Error> {
    leb128::read::unsigned(bytes)
}

/// Maps 0, -1, 1, -2, ... to 0, 1, 2, 3, ..., so that small values of either sign take few bytes.
#[inline]
pub(crate) fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

/// Undoes [`zigzag`].
#[inline]
pub(crate) fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}
