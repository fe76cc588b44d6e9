//! Decodes the JVM's compressed streams, whose numbers are in Pack200's UNSIGNED5.

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Plain,
    /// From JDK 20 each byte of a number is one higher, so that none is zero.
    WithoutZero,
}

pub(super) struct Stream<'a> {
    pub bytes: &'a [u8],
    pub encoding: Encoding,
}

impl Stream<'_> {
    pub(super) fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub(super) fn unsigned(&mut self) -> Option<u32> {
        /// A byte from this value up is followed by another, unless it is the fifth.
        const CONTINUED: u8 = 192;
        let excluded = matches!(self.encoding, Encoding::WithoutZero).into();
        let mut sum = 0u32;
        for index in 0..5 {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(excluded)?) << (6 * index));
            if byte < CONTINUED {
                break;
            }
        }
        Some(sum)
    }

    /// The sign is in the lowest bit.
    pub(super) fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|value| (value >> 1) as i32 ^ -((value & 1) as i32))
    }
}
