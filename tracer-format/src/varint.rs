//! Variable-length integers (LEB128), as Parquet's encodings and [`crate::block`] use them.

/// Appends `value` to `out`. This runs for every cell of a block, and `leb128::write::unsigned`
/// takes 1.2 to 2 times as long as this loop.
#[inline]
pub(crate) fn put(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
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

#[test]
fn a_value_of_any_width_reads_back() {
    let values = (0..64).flat_map(|bits| [1i64 << bits, (1i64 << bits).wrapping_sub(1)]);
    for value in values.flat_map(|value| [value, value.wrapping_neg()]) {
        let mut bytes = Vec::new();
        put(zigzag(value), &mut bytes);
        let mut rest = &bytes[..];
        assert_eq!((unzigzag(take(&mut rest).unwrap()), rest.len()), (value, 0));
    }
}
