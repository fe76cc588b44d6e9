//! Decodes a code object, from a stack's data or from the process's memory.

use tracer_common::runtimes::cpython::{
    Block, Definition, HASHED_TAIL, Layout, MAX_HASHED_TABLE, Part, item,
};
use tracer_format::schema::{FrameKind, Name};

use super::lines::Lines;
use crate::runtimes::{Memory, RuntimeFrame, file_names};

/// A code object with a longer table of lines gets no lines.
pub(super) const MAX_TABLE: u32 = 512 << 10;

pub(super) struct Code {
    name: Name,
    file: Option<Name>,
    /// Whether this is what 3.13 and later put under a constructor.
    is_shim: bool,
    /// This is `None` while the table has yet to be read.
    lines: Option<Lines>,
}

/// A code object's parts, as the process has them.
pub(super) struct RawCode<Bytes> {
    pub definition: Definition,
    pub name: Bytes,
    pub file: Bytes,
    /// The table, or at least the part of it that is hashed.
    pub table: Bytes,
}

impl Code {
    pub(super) fn has_lines(&self) -> bool {
        self.lines.is_some()
    }

    pub(super) fn bytes(&self) -> usize {
        let file = self.file.as_ref().map_or(0, |file| file.len());
        self.name.len() + file + self.lines.as_ref().map_or(0, Lines::bytes)
    }

    /// Returns `None` for a shim. It is the interpreter's own, and tracebacks leave it out too.
    pub(super) fn frame(&self, index: u64) -> Option<RuntimeFrame> {
        let lines = self.lines.as_ref().filter(|_| index != item::NO_INDEX);
        (!self.is_shim).then(|| RuntimeFrame {
            kind: FrameKind::Python,
            function: self.name.clone(),
            file: self.file.clone(),
            line: lines.and_then(|lines| lines.at(index as u32)),
        })
    }
}

impl RawCode<Vec<u8>> {
    /// Reads what is hashed of the code at `address` now. Only its key can show that it was there
    /// earlier.
    pub(super) fn read(
        layout: &Layout,
        process: u32,
        address: u64,
        memory: &mut dyn Memory,
    ) -> Option<Self> {
        let code = block(memory, address, layout.code_size)?;
        let mut text = |offset| {
            let address = code.word(offset);
            let header = block(memory, address, layout.ascii_size)?;
            let part = layout.text(address, &header, |at| memory.get(at).unwrap_or(0));
            Some((part, memory.bytes(part.address, part.len as usize)?))
        };
        let (name_part, name) = text(layout.code_name)?;
        let (file_part, file) = text(layout.code_file)?;
        let table = code.word(layout.code_table);
        let table = layout.table(table, memory.get(table.wrapping_add(layout.bytes_len.into()))?);
        let mut stamp = 0;
        if u64::from(table.len) > MAX_HASHED_TABLE {
            let start = table.address.wrapping_add((table.len - HASHED_TAIL).into());
            let tail = memory.bytes(start, HASHED_TAIL as usize)?;
            stamp = layout.stamp(&table, digest(layout, &table, &tail), process);
        }
        let definition = Definition {
            name: name_part,
            file: file_part,
            table,
            first_line: code.from(layout.code_first_line) as u32,
            sent_table: table.len.min(MAX_HASHED_TABLE as u32),
            stamp,
        };
        let table = memory.bytes(table.address, definition.sent_table as usize)?;
        Some(Self { definition, name, file, table })
    }

    pub(super) fn read_whole_table(&mut self, memory: &mut dyn Memory) -> Option<()> {
        let Part { address, len, .. } = self.definition.table;
        self.table = memory.bytes(address, len as usize)?;
        self.definition.sent_table = len;
        Some(())
    }
}

impl<Bytes: AsRef<[u8]>> RawCode<Bytes> {
    pub(super) fn key(&self, layout: &Layout) -> u64 {
        let Self { definition, name, file, table } = self;
        let table = table.as_ref();
        let digests = [
            digest(layout, &definition.name, name.as_ref()),
            digest(layout, &definition.file, file.as_ref()),
            digest(
                layout,
                &definition.table,
                table.get(..MAX_HASHED_TABLE as usize).unwrap_or(table),
            ),
        ];
        layout.key(definition, &digests)
    }

    pub(super) fn decode(&self, layout: &Layout) -> Option<Code> {
        let Self { definition, name, file, table } = self;
        let name = text(&definition.name, name.as_ref()).filter(|name| !name.is_empty())?;
        let file = text(&definition.file, file.as_ref())?;
        let first_line = definition.first_line.cast_signed();
        let lines = match definition.table.len {
            len if len == definition.sent_table => {
                Some(Lines::decode(layout.minor, first_line, table.as_ref()))
            }
            len => (len > MAX_TABLE).then(Lines::default),
        };
        let is_shim = &*name == "__init__" && file == name;
        Some(Code { name, file: file_names::of(&file), is_shim, lines })
    }
}

fn digest(layout: &Layout, part: &Part, bytes: &[u8]) -> u64 {
    let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    bytes.chunks(8).map(word).fold(layout.begin_digest(part), |hash, word| layout.mix(hash, word))
}

fn block(memory: &mut dyn Memory, address: u64, len: u32) -> Option<Block> {
    let mut block = Block([0; Block::WORDS]);
    memory.read(address, bytemuck::cast_slice_mut(&mut block.0).get_mut(..len as usize)?)?;
    Some(block)
}

/// A string is an array of code points of one width. A path that is not UTF-8 has lone surrogates.
fn text(part: &Part, bytes: &[u8]) -> Option<Name> {
    let width = Some(usize::from(part.width)).filter(|width| [1, 2, 4].contains(width))?;
    let mut text = String::from(if part.is_cut != 0 { "…" } else { "" });
    for unit in bytes.chunks_exact(width) {
        let point = unit.iter().rfold(0, |point, &byte| point << 8 | u32::from(byte));
        if point > char::MAX.into() {
            return None;
        }
        text.push(char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER));
    }
    Some(text.into())
}
