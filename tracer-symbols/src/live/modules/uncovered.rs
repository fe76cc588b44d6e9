//! Reads the code of a binary that no unwind table covers.

use std::fs::File;
use std::ops::Range;

use crate::binary::elf::{self, Elf};

/// A shorter hole between two functions is only padding, unless it aligns nothing or a symbol begins
/// there. glibc leaves such a hole after the system call in `clone`.
const MIN_BYTES: u64 = 16;
/// The largest pieces are kept, within these limits.
const MAX_PIECES: usize = 1024;
const MAX_BYTES: u64 = 8 << 20;

/// Returns the parts of the executable sections outside `covered`, largest first.
pub(super) fn ranges(
    elf: &Elf,
    mut covered: Vec<Range<u64>>,
    has_symbol: impl Fn(&Range<u64>) -> bool,
) -> Vec<Range<u64>> {
    covered.sort_unstable_by_key(|range| range.start);
    let mut holes = Vec::new();
    for code in elf.code_ranges().into_iter().take(16) {
        let mut from = code.start;
        let inside =
            covered.iter().filter(|range| range.end > code.start && range.start < code.end);
        for range in inside.chain([&(code.end..code.end)]) {
            let hole = from..range.start;
            if !hole.is_empty()
                && (hole.end - hole.start >= MIN_BYTES || hole.end % 8 != 0 || has_symbol(&hole))
            {
                holes.push(hole);
            }
            from = from.max(range.end);
        }
    }
    holes.sort_by_key(|hole| std::cmp::Reverse(hole.end - hole.start));
    holes.truncate(MAX_PIECES);
    holes
}

/// Returns the address and the bytes of each of these ranges that fits.
pub(super) fn read(file: &File, elf: &Elf, ranges: &[Range<u64>]) -> Vec<(u64, Vec<u8>)> {
    let mut left = MAX_BYTES;
    let piece = |range: &Range<u64>| {
        let size = range.end - range.start;
        left = left.checked_sub(size)?;
        Some((range.start, elf::read_at(file, elf.locate(range)?.0.0, size)?))
    };
    ranges.iter().filter_map(piece).collect()
}
