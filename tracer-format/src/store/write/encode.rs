//! Parquet's value encodings, as its `Encodings.md` defines them.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::varint::{self, zigzag};

/// The number of deltas in a block, and in each of its miniblocks. These are the sizes that
/// parquet-java writes.
const BLOCK: usize = 128;
const MINIBLOCK: usize = 32;
/// fastparquet's `delta_read_bitpacked` holds two values and a byte in 64 bits, and silently
/// misreads a miniblock that is more than 28 bits wide. Deltas below this size, of either sign, fit
/// in 28 bits.
const MAX_DELTA: u64 = 1 << 27;
/// A page of fewer deltas than this saves less than its header costs.
const MIN_DELTA_PAGE: usize = 256;

/// Returns the minimum and the maximum.
pub(crate) fn range(numbers: &[i64]) -> Option<(i64, i64)> {
    let first = *numbers.first()?;
    Some(
        numbers
            .iter()
            .fold((first, first), |(min, max), &number| (min.min(number), max.max(number))),
    )
}

/// Returns a dictionary of the distinct numbers, and the index in it of each of `numbers`. Returns
/// `None` if that needs more than `max_entries`.
pub(crate) fn distinct(numbers: &[i64], max_entries: usize) -> Option<(Vec<i64>, Vec<i64>)> {
    let mut entries = Vec::new();
    let mut index_of = FxHashMap::default();
    // This cache guesses a number's index from its low bits. Most guesses are right, which saves
    // hashing.
    let (mut guesses, mut indexes) = ([0u16; 1 << 12], vec![0; numbers.len()]);
    for (index, &number) in indexes.iter_mut().zip(numbers) {
        let guess = &mut guesses[number as usize % (1 << 12)];
        *index = i64::from(*guess);
        if entries.get(usize::from(*guess)) != Some(&number) {
            *index = *index_of.entry(number).or_insert_with(|| {
                entries.push(number);
                entries.len() as i64 - 1
            });
            *guess = *index as u16;
            if entries.len() > max_entries {
                return None;
            }
        }
    }
    Some((entries, indexes))
}

/// Writes the `PLAIN` encoding of numbers of `width` bytes.
pub(crate) fn plain(numbers: &[i64], width: usize, out: &mut Vec<u8>) {
    numbers.iter().for_each(|number| out.extend_from_slice(&number.to_le_bytes()[..width]));
}

/// Writes the `RLE_DICTIONARY` encoding. The width divides a byte or is whole bytes, so that zstd
/// sees the repeats.
pub(crate) fn indexes(indexes: &[i64], entries: usize, out: &mut Vec<u8>) {
    let width = bits(entries.saturating_sub(1) as u64);
    // fastparquet's `read_bitpacked` misreads a width of 32.
    let width = if width > 16 { width.next_multiple_of(8) } else { width.next_power_of_two() };
    out.push(width as u8);
    hybrid(indexes, width, out);
}

/// Writes the levels of a version 1 data page: their length in bytes, and then their `RLE`
/// encoding.
pub(crate) fn levels<T: Copy + PartialEq + Into<i64>>(levels: &[T], width: u32, out: &mut Vec<u8>) {
    let start = out.len() + 4;
    out.resize(start, 0);
    hybrid(levels, width, out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_le_bytes());
}

/// Writes Parquet's hybrid of run lengths and bit packing. It uses one repeated run if all values
/// are equal, and otherwise one bit-packed run, in which zstd finds the shorter repeats.
fn hybrid<T: Copy + PartialEq + Into<i64>>(values: &[T], width: u32, out: &mut Vec<u8>) {
    let Some(&first) = values.first() else { return };
    if values.iter().all(|&value| value == first) {
        varint::put((values.len() as u64) << 1, out);
        plain(&[first.into()], width.div_ceil(8) as usize, out);
    } else {
        let groups = values.len().div_ceil(8);
        varint::put((groups as u64) << 1 | 1, out);
        let end = out.len() + groups * width as usize;
        match width {
            1 => pack_narrow::<1, T>(values, out),
            2 => pack_narrow::<2, T>(values, out),
            4 => pack_narrow::<4, T>(values, out),
            8 => pack_narrow::<8, T>(values, out),
            16 => out.extend(values.iter().flat_map(|&value| (value.into() as u16).to_le_bytes())),
            _ => pack(values.iter().map(|&value| value.into() as u64), width, out),
        }
        out.resize(end, 0);
    }
}

/// Does what [`pack`] does for a width that divides a byte, in a form that the compiler unrolls.
fn pack_narrow<const WIDTH: usize, T: Copy + Into<i64>>(values: &[T], out: &mut Vec<u8>) {
    let byte = |values: &[T]| {
        values.iter().rfold(0u32, |byte, &value| byte << WIDTH | value.into() as u32) as u8
    };
    let whole = values.chunks_exact(8 / WIDTH);
    let rest = whole.remainder();
    out.extend(whole.map(byte));
    out.extend((!rest.is_empty()).then(|| byte(rest)));
}

/// Splits `numbers` into pages, each with a flag that says whether [`delta`] can encode it.
pub(crate) fn delta_pages(numbers: &[i64]) -> Vec<(Range<usize>, bool)> {
    let mut pages = Vec::<(Range<usize>, bool)>::new();
    let mut start = 0;
    for run in numbers.chunk_by(|before, after| before.abs_diff(*after) < MAX_DELTA) {
        let end = start + run.len();
        let fits = run.len() >= MIN_DELTA_PAGE.min(numbers.len());
        match pages.last_mut() {
            Some((page, false)) if !fits => page.end = end,
            _ => pages.push((start..end, fits)),
        }
        start = end;
    }
    pages
}

/// Writes the `DELTA_BINARY_PACKED` encoding of 64-bit numbers.
pub(crate) fn delta(numbers: &[i64], out: &mut Vec<u8>) {
    let Some((&first, rest)) = numbers.split_first() else { return };
    for header in [BLOCK as u64, (BLOCK / MINIBLOCK) as u64, numbers.len() as u64, zigzag(first)] {
        varint::put(header, out);
    }
    let mut previous = first;
    for block in rest.chunks(BLOCK) {
        let (mut deltas, mut min_delta) = ([0; BLOCK], i64::MAX);
        for (delta, &number) in deltas.iter_mut().zip(block) {
            *delta = number.wrapping_sub(previous);
            (previous, min_delta) = (number, min_delta.min(*delta));
        }
        deltas[block.len()..].fill(min_delta);
        varint::put(zigzag(min_delta), out);
        let widths = out.len();
        out.extend([0; BLOCK / MINIBLOCK]);
        for (index, miniblock) in
            deltas.chunks(MINIBLOCK).take(block.len().div_ceil(MINIBLOCK)).enumerate()
        {
            let excesses = miniblock.iter().map(|delta| delta.wrapping_sub(min_delta) as u64);
            let width = bits(excesses.clone().fold(0, |all, excess| all | excess));
            // zstd codes whole bytes by their frequency, which more than repays a little padding.
            let width = if width < 16 { width.next_multiple_of(8) } else { width };
            out[widths + index] = width as u8;
            pack(excesses, width, out);
        }
    }
}

/// Writes values of `width` bits each, lowest bit first, padded to a whole byte.
pub(crate) fn pack(values: impl Iterator<Item = u64>, width: u32, out: &mut Vec<u8>) {
    let mut word = 0u64;
    let mut used = 0;
    for value in values {
        word |= value << used;
        used += width;
        if used >= 64 {
            out.extend_from_slice(&word.to_le_bytes());
            used -= 64;
            word = value.checked_shr(width - used).unwrap_or(0);
        }
    }
    out.extend_from_slice(&word.to_le_bytes()[..used.div_ceil(8) as usize]);
}

fn bits(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}
