//! Decodes a code object, from a stack's data or from the process's memory.

use tracer_common::runtimes::cpython::{Block, Definition, Layout, MAX_HASHED_TABLE, Part, item};
use tracer_format::schema::{FrameKind, Name};

use super::lines::Lines;
use crate::runtimes::{Memory, RuntimeFrame};

/// A code object with a longer table of lines gets no lines.
const MAX_TABLE: u32 = 512 << 10;

pub(super) struct Code {
    name: Name,
    file: Name,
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
        self.name.len() + self.file.len() + self.lines.as_ref().map_or(0, Lines::bytes)
    }

    /// Returns `None` for the frame that 3.13 and later put under a constructor. It is the
    /// interpreter's own, and tracebacks leave it out too.
    pub(super) fn frame(&self, index: u64) -> Option<RuntimeFrame> {
        let lines = self.lines.as_ref().filter(|_| index != item::NO_INDEX);
        (&*self.name != "__init__" || self.file != self.name).then(|| RuntimeFrame {
            kind: FrameKind::Python,
            function: self.name.clone(),
            file: Some(self.file.clone()),
            line: lines.and_then(|lines| lines.at(index as u32)),
        })
    }
}

impl RawCode<Vec<u8>> {
    /// Reads what is at `address` now. Only its key can show that it was there earlier.
    pub(super) fn read(layout: &Layout, address: u64, memory: &mut dyn Memory) -> Option<Self> {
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
        let definition = Definition {
            name: name_part,
            file: file_part,
            table,
            first_line: code.from(layout.code_first_line) as u32,
            sent_table: if table.len > MAX_TABLE { MAX_HASHED_TABLE as u32 } else { table.len },
        };
        let table = memory.bytes(table.address, definition.sent_table as usize)?;
        Some(Self { definition, name, file, table })
    }
}

impl<Bytes: AsRef<[u8]>> RawCode<Bytes> {
    pub(super) fn key(&self, layout: &Layout) -> u64 {
        let digest = |part: &Part, bytes: &[u8]| {
            let words = bytes
                .chunks(8)
                .map(|bytes| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
            words.fold(part.shape(), |hash, word| layout.mix(hash, word))
        };
        let Self { definition, name, file, table } = self;
        let table = table.as_ref();
        let digests = [
            digest(&definition.name, name.as_ref()),
            digest(&definition.file, file.as_ref()),
            digest(&definition.table, table.get(..MAX_HASHED_TABLE as usize).unwrap_or(table)),
        ];
        layout.key(definition, &digests)
    }

    pub(super) fn decode(&self, layout: &Layout) -> Option<Code> {
        let Self { definition, name, file, table } = self;
        let first_line = definition.first_line.cast_signed();
        let lines = match definition.table.len {
            len if len == definition.sent_table => {
                Some(Lines::decode(layout.minor, first_line, table.as_ref()))
            }
            len => (len > MAX_TABLE).then(Lines::default),
        };
        Some(Code {
            name: text(&definition.name, name.as_ref()).filter(|name| !name.is_empty())?,
            file: text(&definition.file, file.as_ref())?,
            lines,
        })
    }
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
