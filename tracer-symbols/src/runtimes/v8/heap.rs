//! Reads objects from V8's heap. An object is a tagged pointer, and any may be garbage.

use std::ops::Range;

use tracer_common::runtimes::v8::{self, field, is_object};

use super::budget::Metered;
use super::layout::Layout;

/// An array has its length here, and its elements in the next word.
const ARRAY_LENGTH: u64 = 8;
const ARRAY_START: u64 = 16;
const MAX_ARRAY_BYTES: u32 = 1 << 20;
/// A weak pointer has this bit too.
const WEAK: u64 = 2;

/// The instance types of strings are below this, and are made of the bits that follow.
const FIRST_NON_STRING: u16 = 0x80;
const REPRESENTATION: u16 = 7;
const SEQUENTIAL: u16 = 0;
const CONS: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;
const ONE_BYTE: u16 = 8;
/// Only a virtual call could find the text of such an external string.
const UNCACHED: u16 = 0x10;
const STRING_LENGTH: u64 = 12;
/// The text itself, or the two words that say where it is.
const STRING_FIRST: u64 = 16;
const STRING_SECOND: u64 = 24;
const MAX_STRING_PIECES: usize = 256;
/// A longer name is cut.
const MAX_NAME_UNITS: u32 = 512;

pub(super) struct Heap<'a> {
    pub memory: Metered<'a>,
    pub layout: &'a Layout,
}

/// Returns the value of a small integer that is not negative.
pub(super) fn small_integer(word: u64) -> Option<u32> {
    (word as u32 == 0 && word as i64 >= 0).then_some((word >> 32) as u32)
}

impl Heap<'_> {
    pub(super) fn word(&mut self, object: u64, offset: u64) -> Option<u64> {
        is_object(object).then(|| self.memory.get(field(object, offset)))?
    }

    pub(super) fn half(&mut self, object: u64, offset: u64) -> Option<u32> {
        is_object(object).then(|| self.memory.get(field(object, offset)))?
    }

    fn word_or_zero(&mut self) -> impl FnMut(u64) -> u64 {
        |address| self.memory.get(address).unwrap_or(0)
    }

    /// Returns the instance type, if the object has a map. A map's map is its own map too.
    pub(super) fn type_of(&mut self, object: u64) -> Option<u16> {
        let map = self.word(object, 0)?;
        let meta_map = self.word(map, 0)?;
        let root = self.word(meta_map, 0)?;
        (self.word(root, 0)? == root).then(|| v8::instance_type(object, &mut self.word_or_zero()))
    }

    pub(super) fn is(&mut self, object: u64, instance_type: u16) -> bool {
        self.type_of(object) == Some(instance_type)
    }

    /// Returns the identity of a `SharedFunctionInfo`.
    pub(super) fn identity(&mut self, shared: u64) -> Option<u64> {
        let layout = self.layout;
        self.is(shared, layout.shared_type)
            .then(|| layout.function.identity(shared, &mut self.word_or_zero()))
    }

    pub(super) fn script_of(&mut self, shared: u64) -> Option<u64> {
        let layout = self.layout;
        let script = layout.function.script_of(shared, &mut self.word_or_zero());
        self.is(script, layout.script_type).then_some(script)
    }

    pub(super) fn length(&mut self, array: u64) -> Option<u32> {
        small_integer(self.word(array, ARRAY_LENGTH)?)
    }

    /// A weak element is returned as a strong one.
    pub(super) fn element(&mut self, array: u64, index: u64) -> Option<u64> {
        let is_within = index < self.length(array)?.into();
        Some(is_within.then(|| self.word(array, ARRAY_START + 8 * index))?? & !WEAK)
    }

    pub(super) fn byte_array(&mut self, array: u64) -> Option<Vec<u8>> {
        self.bytes_from(array, ARRAY_START)
    }

    /// Returns the contents of an array of bytes that begin at the offset `start`.
    pub(super) fn bytes_from(&mut self, array: u64, start: u64) -> Option<Vec<u8>> {
        let length = self.length(array).filter(|&length| length <= MAX_ARRAY_BYTES)?;
        self.memory.bytes(field(array, start), length as usize)
    }

    /// Returns a string's length in UTF-16 units, or `None` if the object is no string.
    pub(super) fn string_length(&mut self, string: u64) -> Option<u32> {
        self.type_of(string).filter(|&it| it < FIRST_NON_STRING)?;
        self.half(string, STRING_LENGTH)
    }

    pub(super) fn name(&mut self, string: u64) -> Option<String> {
        let length = self.string_length(string)?.min(MAX_NAME_UNITS);
        Some(String::from_utf16_lossy(&self.units(string, 0..length)?))
    }

    /// Returns a part of a string. The caller must bound its size, since that much is allocated.
    pub(super) fn units(&mut self, string: u64, range: Range<u32>) -> Option<Vec<u16>> {
        let mut units = Vec::with_capacity(range.len());
        let mut pieces = vec![(string, range)];
        for _ in 0..MAX_STRING_PIECES {
            let Some((string, Range { start, end })) = pieces.pop() else { return Some(units) };
            if start >= end {
                continue;
            }
            self.string_length(string).filter(|&length| end <= length)?;
            let kind = self.type_of(string)?;
            let text = match kind & REPRESENTATION {
                SEQUENTIAL => field(string, STRING_FIRST),
                EXTERNAL if kind & UNCACHED == 0 => self.word(string, STRING_SECOND)?,
                CONS => {
                    let first = self.word(string, STRING_FIRST)?;
                    let split = self.string_length(first)?;
                    let rest = start.saturating_sub(split)..end.saturating_sub(split);
                    pieces.push((self.word(string, STRING_SECOND)?, rest));
                    pieces.push((first, start..end.min(split)));
                    continue;
                }
                SLICED => {
                    let offset = small_integer(self.word(string, STRING_SECOND)?)?;
                    let range = start.checked_add(offset)?..end.checked_add(offset)?;
                    pieces.push((self.word(string, STRING_FIRST)?, range));
                    continue;
                }
                THIN => {
                    pieces.push((self.word(string, STRING_FIRST)?, start..end));
                    continue;
                }
                _ => return None,
            };
            let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
            let from = text.checked_add(u64::from(start) * width as u64)?;
            let bytes = self.memory.bytes(from, (end - start) as usize * width)?;
            match width {
                1 => units.extend(bytes.into_iter().map(u16::from)),
                _ => units.extend(bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes)),
            }
        }
        None
    }
}
