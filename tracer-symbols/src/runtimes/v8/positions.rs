//! Decodes the tables that lead from an offset in code to a position in a script.

/// The opcodes below this widen the next one's operands: the even ones once, and the odd ones twice.
const FIRST_PLAIN_OPCODE: u8 = 4;

/// V8's `SourcePosition`. Each of its two numbers is stored plus 1, so that 0 means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Position(pub u64);

impl Position {
    /// Returns the offset in the script, in UTF-16 units. With the lowest bit set, the position is
    /// in V8's own source.
    pub(super) fn in_script(self) -> Option<u32> {
        (self.0 & 1 == 0).then(|| (self.0 as u32 >> 1 & 0x3fff_ffff).checked_sub(1))?
    }

    /// Returns which of the code's inlined calls the position is in.
    pub(super) fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// Values that each hold from an offset on, in order of offset.
#[derive(Default)]
pub(super) struct Table<T>(Box<[(i32, T)]>);

impl<T: Copy> Table<T> {
    pub(super) fn at(&self, offset: i32) -> Option<T> {
        let after = self.0.partition_point(|&(start, _)| start <= offset);
        Some(self.0[after.checked_sub(1)?].1)
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

pub(super) fn unsigned(bytes: &mut &[u8]) -> Option<u64> {
    let mut reader = gimli::EndianSlice::new(bytes, gimli::LittleEndian);
    let value = gimli::leb128::read::unsigned(&mut reader).ok()?;
    *bytes = reader.slice();
    Some(value)
}

/// Decodes a source position table. The offset -1 stands for the function's entry.
pub(super) fn source_positions(mut bytes: &[u8], has_flags: bool) -> Option<Table<Position>> {
    let mut entries = Vec::new();
    let mut offset = -1_i32;
    let mut position = 0_u64;
    while !bytes.is_empty() {
        let step = unsigned(&mut bytes)? >> if has_flags { 2 } else { 1 };
        offset = offset.checked_add(step.try_into().ok()?)?;
        let zigzag = unsigned(&mut bytes)?;
        position = position.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg());
        entries.push((offset, Position(position)));
    }
    Some(Table(entries.into()))
}

/// Returns the bytecode offsets of baseline code. `table` has the size of its prologue, and then
/// that of the code for each bytecode.
pub(super) fn bytecode_offsets(
    mut table: &[u8],
    bytecode: &[u8],
    sizes: &[u8],
) -> Option<Table<i32>> {
    let size = |width: usize, at: usize| {
        let sizes = sizes.get(width * (sizes.len() / 3)..)?;
        sizes.get(usize::from(*bytecode.get(at)?)).map(|&size| usize::from(size))
    };
    let mut entries = Vec::new();
    let mut offset = 0_i32;
    let mut at = 0;
    while let Some(&opcode) = bytecode.get(at).filter(|_| !table.is_empty()) {
        offset = offset.checked_add(unsigned(&mut table)?.try_into().ok()?)?;
        entries.push((offset, at as i32));
        at += match opcode < FIRST_PLAIN_OPCODE {
            true => 1 + size(1 + usize::from(opcode % 2), at + 1)?,
            false => size(0, at)?,
        };
    }
    (at == bytecode.len()).then(|| Table(entries.into()))
}
