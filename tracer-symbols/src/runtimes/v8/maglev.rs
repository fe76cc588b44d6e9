//! Decodes what Maglev keeps for each call: a safepoint, and the frames that a deoptimisation there
//! would rebuild. The latter is V8's "translation".

use super::budget::Metered;
use super::positions::unsigned;

const MAX_CALLS: u32 = 8192;
const MAX_OPERATIONS: usize = 4096;
/// How many operands each opcode of a translation has, from V8 13.6 on.
const OPERAND_COUNTS: [u8; 45] = [
    6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
    1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2, 1,
];
/// The opcodes below the first of these describe an interpreted frame, and those from there to the
/// second a builtin's.
const FIRST_BUILTIN_FRAME: u8 = 2;
const FIRST_NON_FRAME: u8 = 4;
const BEGIN: [u8; 2] = [14, 15];
/// This repeats operations of an earlier translation. A higher opcode is its short form.
const REPEAT: u8 = 44;

/// A call after which the code can be deoptimised.
pub(super) struct Call {
    /// The offsets of its return address, and of the exit that replaces that.
    pub returns: u32,
    pub exit: u32,
    /// Its number in the deoptimization data.
    pub index: u32,
}

/// Reads the safepoint table at `address`.
pub(super) fn calls(address: u64, memory: &mut Metered) -> Option<Vec<Call>> {
    let [_, count, format, _] = memory.get::<[u32; 4]>(address)?;
    let [registers, offset, index] = [1, 4, 7].map(|shift| (format >> shift & 7) as usize);
    if format & 1 == 0 {
        return Some(Vec::new());
    }
    let size = 2 * offset + index + 1 + registers;
    let bytes =
        (count <= MAX_CALLS).then(|| memory.bytes(address + 16, count as usize * size))??;
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |it: u32, &byte| it << 8 | u32::from(byte));
    let call = |entry: &[u8]| {
        Some(Call {
            returns: number(&entry[..offset]),
            index: number(&entry[offset..][..index]).checked_sub(1)?,
            exit: number(&entry[offset + index..][..offset]).checked_sub(1)?,
        })
    };
    Some(bytes.chunks_exact(size).filter_map(call).collect())
}

#[derive(Clone, Copy)]
struct Operation {
    opcode: u8,
    operands: [u64; 6],
}

/// Returns the frames of the translation at `start`, innermost first. Each is its function's index
/// among the literals, and its bytecode offset.
pub(super) fn frames(
    translations: &[u8],
    start: usize,
    meter: &mut Metered,
) -> Option<Vec<(u64, Option<i32>)>> {
    let distance = operation(&mut translations.get(start..)?)?.operands[0];
    let earlier = match distance {
        0 => Vec::new(),
        _ => operations(translations.get(start.checked_sub(distance as usize)?..)?, &[], meter)?,
    };
    let mut operations = operations(&translations[start..], &earlier, meter)?;
    operations.retain(|operation| operation.opcode < FIRST_NON_FRAME);
    // These operands have their sign in the lowest bit.
    let frame = |&Operation { opcode, operands: [offset, literal, ..] }| {
        let offset = if offset & 1 == 0 { (offset >> 1) as i32 } else { -1 };
        (literal >> 1, (opcode < FIRST_BUILTIN_FRAME).then_some(offset))
    };
    Some(operations.iter().rev().map(frame).collect())
}

fn operation(bytes: &mut &[u8]) -> Option<Operation> {
    let &opcode = bytes.split_off_first()?;
    let mut operands = [0; 6];
    let Some(&count) = OPERAND_COUNTS.get(usize::from(opcode)) else {
        operands[0] = u64::from(opcode) - OPERAND_COUNTS.len() as u64;
        return Some(Operation { opcode: REPEAT, operands });
    };
    for operand in &mut operands[..count.into()] {
        *operand = unsigned(bytes)?;
    }
    Some(Operation { opcode, operands })
}

/// Returns the operations of the first translation in `bytes`, after the one that begins it.
fn operations(
    mut bytes: &[u8],
    earlier: &[Operation],
    meter: &mut Metered,
) -> Option<Vec<Operation>> {
    operation(&mut bytes).filter(|first| BEGIN.contains(&first.opcode))?;
    let mut operations = Vec::new();
    for _ in 0..MAX_OPERATIONS {
        if bytes.first().is_none_or(|opcode| BEGIN.contains(opcode)) {
            return meter.charge(8 * operations.len()).map(|()| operations);
        }
        match operation(&mut bytes)? {
            Operation { opcode: REPEAT, operands: [count, ..] } => {
                operations
                    .extend_from_slice(earlier.get(operations.len()..)?.get(..count as usize)?);
            }
            other => operations.push(other),
        }
    }
    None
}
