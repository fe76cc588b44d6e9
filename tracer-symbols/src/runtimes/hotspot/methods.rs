//! Reads a `Method`: its name, its source file and its lines.

use std::ops::Range;

use tracer_format::schema::{FrameKind, Name};

use super::cache::{self, Fresh};
use super::names;
use super::offsets::{FileIndex, MethodOffsets, Offsets};
use super::stream::Stream;
use crate::runtimes::{Memory, RuntimeFrame};

const MAX_SYMBOL_BYTES: u64 = 2048;
const MAX_LINE_TABLE_BYTES: u64 = 64 << 10;

pub(super) struct Method {
    function: Name,
    file: Option<Name>,
    /// Where its bytecodes are. A native method has none.
    pub code: Range<u64>,
    /// The cache of its class's constant pool, which each of its interpreted frames points to.
    pub pool_cache: u64,
    /// The index of the bytecode at which each line begins, in order.
    lines: Vec<(u16, u16)>,
}

impl Method {
    pub(super) fn read(
        all: &Offsets,
        address: u64,
        memory: &mut dyn Memory,
    ) -> Option<Fresh<Self>> {
        const HAS_LINES: u64 = 1;
        let offsets = &all.method;
        let constant = offsets.const_method.get(memory, address)?;
        let pool = offsets.pool.get(memory, constant)?;
        let class = offsets.holder.get(memory, pool)?;
        let class_name = symbol_text(offsets, offsets.class_name.get(memory, class)?, memory)?;
        let name_slot = slot(offsets, pool, offsets.name_index.get(memory, constant)?, memory)?;
        let function = names::of_method(
            &read_text(&class_name, memory)?,
            &symbol_in(offsets, name_slot, memory)?,
        );
        let file_index = match offsets.file_index {
            FileIndex::InPool(field) => field.get(memory, pool)?,
            FileIndex::InClass(field) => field.get(memory, class)?,
        };
        let file = constant_text(offsets, pool, file_index, memory);

        let start = constant.checked_add(offsets.const_method_size)?;
        let code = start..start.checked_add(offsets.code_size.get(memory, constant)?)?;
        let size = offsets.const_method_words.get(memory, constant)?.checked_mul(8)?;
        let after_code = constant.checked_add(size)?.checked_sub(code.end)?;
        let mut lines = Vec::new();
        if offsets.flags.get(memory, constant)? & HAS_LINES != 0 {
            let bytes = &memory.bytes(code.end, after_code.min(MAX_LINE_TABLE_BYTES) as usize)?;
            lines = read_lines(Stream { bytes, encoding: all.encoding }).unwrap_or_default();
        }

        // Generated classes have the same shape and get the same addresses, but their names end
        // differently.
        let places = [
            offsets.const_method.at(address),
            offsets.holder.at(pool),
            offsets.class_name.at(class),
            class_name.end.wrapping_sub(4),
            name_slot,
        ];
        let pool_cache = offsets.pool_cache.get(memory, pool)?;
        Some(Fresh {
            extent: address..address.checked_add(1)?,
            witnesses: cache::witnesses(&places, memory)?,
            bytes: function.len() + file.as_ref().map_or(0, String::len) + size_of_val(&*lines),
            value: Self { function, file: file.map(Name::from), code, pool_cache, lines },
        })
    }

    /// Returns the method's frame at the bytecode with the index `bci`.
    pub(super) fn frame(&self, bci: Option<u16>) -> RuntimeFrame {
        let line = bci.and_then(|bci| {
            let index = self.lines.partition_point(|(start, _)| *start <= bci).checked_sub(1)?;
            Some(self.lines[index].1.into())
        });
        let Self { function, file, .. } = self;
        RuntimeFrame { kind: FrameKind::Java, function: function.clone(), file: file.clone(), line }
    }
}

/// Reads an entry of a constant pool that is a text.
pub(super) fn constant_text(
    offsets: &MethodOffsets,
    pool: u64,
    index: u64,
    memory: &mut dyn Memory,
) -> Option<String> {
    symbol_in(offsets, slot(offsets, pool, index, memory)?, memory)
}

/// Returns the address of an entry of a constant pool. The first is never used.
fn slot(offsets: &MethodOffsets, pool: u64, index: u64, memory: &mut dyn Memory) -> Option<u64> {
    let is_valid = (1..offsets.pool_length.get(memory, pool)?).contains(&index);
    is_valid.then(|| pool.wrapping_add(offsets.pool_size).wrapping_add(index.wrapping_mul(8)))
}

/// Returns where the text of a `Symbol` is.
fn symbol_text(
    offsets: &MethodOffsets,
    symbol: u64,
    memory: &mut dyn Memory,
) -> Option<Range<u64>> {
    let length = offsets.symbol_length.get(memory, symbol)?;
    let start = offsets.symbol_body.at(symbol);
    (1..=MAX_SYMBOL_BYTES).contains(&length).then_some(start..start.checked_add(length)?)
}

fn read_text(text: &Range<u64>, memory: &mut dyn Memory) -> Option<String> {
    names::decode(&memory.bytes(text.start, (text.end - text.start) as usize)?)
}

/// Reads the `Symbol` to which the word at `slot` points.
fn symbol_in(offsets: &MethodOffsets, slot: u64, memory: &mut dyn Memory) -> Option<String> {
    let symbol = memory.get(slot)?;
    read_text(&symbol_text(offsets, symbol, memory)?, memory)
}

/// Each entry is a step in the bytecode index and one in the line. Small steps share a byte.
pub(super) fn read_lines(mut stream: Stream) -> Option<Vec<(u16, u16)>> {
    const END: u8 = 0;
    const LONG: u8 = 0xff;
    let mut lines = Vec::new();
    let mut last = (0u16, 0u16);
    loop {
        let steps = match stream.byte()? {
            END => break,
            LONG => (stream.signed()?, stream.signed()?),
            both => ((both >> 3).into(), (both & 7).into()),
        };
        last = (last.0.wrapping_add(steps.0 as u16), last.1.wrapping_add(steps.1 as u16));
        lines.push(last);
    }
    lines.sort_by_key(|(start, _)| *start);
    lines.shrink_to_fit();
    Some(lines)
}
