//! Decodes a code object's table of lines, which has had three formats.

/// The line from each instruction on at which it changes. An instruction is two bytes.
#[derive(Default)]
pub(super) struct Lines(Vec<(u32, i32)>);

/// The compiler gives some instructions no line.
const NO_LINE: i32 = 0;

impl Lines {
    pub(super) fn decode(minor: u32, first_line: i32, table: &[u8]) -> Self {
        let mut lines = Self::default();
        let end = match minor {
            9 => lines.decode_lnotab(first_line, table),
            10 => lines.decode_ranges(first_line, table),
            _ => lines.decode_locations(first_line, table),
        };
        lines.push(end, NO_LINE);
        lines.0.shrink_to_fit();
        lines
    }

    pub(super) fn at(&self, index: u32) -> Option<i32> {
        let after = self.0.partition_point(|&(start, _)| start <= index);
        Some(self.0[after.checked_sub(1)?].1).filter(|&line| line > NO_LINE)
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    fn push(&mut self, start: u32, line: i32) {
        if self.0.last().is_none_or(|&(_, last)| last != line) {
            self.0.push((start, line));
        }
    }

    /// Each pair advances the offset and then the line. The last line has no end.
    fn decode_lnotab(&mut self, mut line: i32, table: &[u8]) -> u32 {
        let mut offset = 0;
        self.push(0, line);
        for &[bytes, delta] in table.as_chunks().0 {
            offset += u32::from(bytes);
            line = line.wrapping_add(delta.cast_signed().into());
            self.push(offset / 2, line);
        }
        u32::MAX
    }

    /// Each pair is the length of a range, and how its line differs from the one before.
    fn decode_ranges(&mut self, mut line: i32, table: &[u8]) -> u32 {
        let mut offset = 0;
        for &[bytes, delta] in table.as_chunks().0 {
            let delta = Some(delta.cast_signed()).filter(|&delta| delta != i8::MIN);
            line = line.wrapping_add(delta.unwrap_or(0).into());
            self.push(offset / 2, delta.map_or(NO_LINE, |_| line));
            offset += u32::from(bytes);
        }
        offset / 2
    }

    /// Only the first byte of an entry has its top bit set. It holds the entry's form and length.
    fn decode_locations(&mut self, mut line: i32, table: &[u8]) -> u32 {
        let mut index = 0;
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let form = entry[0] >> 3 & 0xf;
            line = line.wrapping_add(match form {
                10..=12 => i32::from(form) - 10,
                13 | 14 => signed_varint(&entry[1..]),
                _ => 0,
            });
            self.push(index, if form == 15 { NO_LINE } else { line });
            index += u32::from(entry[0] & 7) + 1;
        }
        index
    }
}

/// Each byte has six bits, lowest first, and one that says whether more follow. The lowest is the sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let mut value = 0;
    for (shift, byte) in (0..32).step_by(6).zip(bytes) {
        value |= u32::from(byte & 0x3f) << shift;
        if byte & 0x40 == 0 {
            break;
        }
    }
    let size = (value >> 1).cast_signed();
    if value & 1 == 0 { size } else { -size }
}
