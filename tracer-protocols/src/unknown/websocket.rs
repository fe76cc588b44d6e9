//! Recognizes the frames of a WebSocket that was opened before the recording.

use crate::party::Party;
use crate::wire::{Cursor, Input, Mismatch, Verdict, require};

/// Checks that one side's turn consists of whole frames.
#[derive(Default)]
pub struct Walker {
    header: [u8; 10],
    filled: u8,
    left: u32,
    has_frame: bool,
    has_failed: bool,
}

impl Walker {
    pub fn read(&mut self, from: Party, mut input: Input) {
        while !self.has_failed {
            self.left -= input.skip(self.left.into()) as u32;
            if input.is_empty() {
                return;
            }
            let Some(&byte) = input.take(1).first() else { return self.has_failed = true };
            self.header[usize::from(self.filled)] = byte;
            self.filled += 1;
            match rest_of_frame(&self.header[..self.filled.into()], from) {
                Ok(left) => (self.left, self.filled, self.has_frame) = (left, 0, true),
                Err(mismatch) => self.has_failed = mismatch == Mismatch::No,
            }
        }
    }

    pub fn is_whole(&self) -> bool {
        self.has_frame && !self.has_failed && self.filled == 0 && self.left == 0
    }
}

fn rest_of_frame(header: &[u8], from: Party) -> Verdict<u32> {
    let mut cursor = Cursor(header);
    // The last frame of a text or binary message, which may be compressed, a close, a ping or a pong.
    require(matches!(cursor.byte()?, 0x81 | 0x82 | 0xc1 | 0xc2 | 0x88..=0x8a))?;
    let second = cursor.byte()?;
    let is_masked = second & 0x80 != 0;
    require(is_masked == (from == Party::Client))?;
    let length = match second & 0x7f {
        126 => cursor.big_endian(2)?,
        127 => cursor.big_endian(8)?,
        length => length.into(),
    };
    require(length < 1 << 30)?;
    Ok(length as u32 + 4 * u32::from(is_masked))
}
