//! Finds the lines of a script.
//!
//! V8 works out where lines end only when it prints a stack, so they are found in the source, which
//! is read once and not kept.

use tracer_format::schema::Name;

use super::budget::Budget;
use super::heap::Heap;
use crate::runtimes::file_names;

/// The fields of a `Script`.
const SOURCE: u64 = 8;
const NAME: u64 = 16;
const LINE_OFFSET: u64 = 24;
/// This much of a source is read at a time, so that a large bundle does not hold the recorder up.
const MAX_PIECE_UNITS: u32 = 2 << 20;

pub(super) struct Script {
    /// Code from `eval` has none.
    pub file: Option<Name>,
    /// A function of the script, with its identity. The rest of the source is found through it.
    pub function: (u64, u64),
    first_line: i32,
    /// The position of the last unit of each line that ends before `searched`.
    ends: Vec<u32>,
    searched: u32,
    is_whole: bool,
}

impl Script {
    pub(super) fn read(function: (u64, u64), heap: &mut Heap, budget: &mut Budget) -> Option<Self> {
        let object = heap.script_of(function.0)?;
        let name = heap.word(object, NAME)?;
        heap.type_of(name)?;
        let file = heap.name(name).and_then(|name| file_names::of(&name));
        budget.spend(file.as_ref().map_or(0, |file| file.len()));
        let mut script = Self {
            file,
            function,
            first_line: ((heap.word(object, LINE_OFFSET)? >> 32) as i32).checked_add(1)?,
            ends: Vec::new(),
            searched: 0,
            is_whole: false,
        };
        script.search(heap, budget);
        Some(script)
    }

    pub(super) fn line(&self, position: u32) -> Option<i32> {
        let before = self.ends.partition_point(|&end| end < position);
        self.reaches(position).then(|| self.first_line.checked_add(before as i32))?
    }

    pub(super) fn reaches(&self, position: u32) -> bool {
        position < self.searched || self.is_whole && position == self.searched
    }

    /// Finds the lines in the next piece of the source.
    pub(super) fn search(&mut self, heap: &mut Heap, budget: &mut Budget) -> Option<()> {
        let (shared, identity) = self.function;
        if self.is_whole || budget.is_exhausted() || heap.identity(shared)? != identity {
            return None;
        }
        let object = heap.script_of(shared)?;
        let source = heap.word(object, SOURCE)?;
        let length = heap.string_length(source)?;
        let start = self.searched;
        let end = length.min(start.saturating_add(MAX_PIECE_UNITS));
        // One more unit shows whether a carriage return is followed by a line feed.
        let units = heap.units(source, start..length.min(end.saturating_add(1)))?;
        let before = self.ends.len();
        for (index, position) in (start..end).enumerate() {
            let is_end = match units[index] {
                0x0a | 0x2028 | 0x2029 => true,
                0x0d => units.get(index + 1) != Some(&0x0a),
                _ => false,
            };
            if is_end {
                self.ends.push(position);
            }
        }
        self.ends.shrink_to_fit();
        budget.spend(size_of_val(&self.ends[before..]));
        (self.searched, self.is_whole) = (end, end == length);
        Some(())
    }
}
