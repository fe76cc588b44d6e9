//! Decodes the arm64 instructions that change control flow.

use anyhow::{Result, ensure};

use super::instruction::{Flow, Instruction, JumpTable};

/// The instruction that writes a register is looked for at most this far back.
const MAX_DISTANCE: usize = 32;

pub(crate) fn decode(code: &[u8], start: u64) -> Result<Vec<Instruction>> {
    let (words, rest) = code.as_chunks();
    ensure!(rest.is_empty() && start.is_multiple_of(4), "it is not a whole number of instructions");
    let words: Vec<u32> = words.iter().copied().map(u32::from_le_bytes).collect();
    let convert = |(index, &word): (usize, &u32)| {
        let address = start.wrapping_add(4 * index as u64);
        let before = Preceding { words: words.get(..index).unwrap_or_default(), start };
        let flow = flow(word, address, before);
        let literal = is_literal(word).then(|| relative(address, word >> 5, 19));
        Instruction {
            address,
            end: address.wrapping_add(4),
            reference: literal.or_else(|| page_and_offset(word, before)),
            loads_literal: literal.is_some(),
            probeable: flow != Flow::Trap && probeable(word),
            // These are hints, barriers and `msr`, and the load of a literal into a register that
            // holds no argument.
            keeps_call: word & 0xffe0_0000 == 0xd500_0000
                || (literal.is_some() && (word & 1 << 26 != 0 || (16..28).contains(&(word & 31)))),
            // These are `stp` or `str` to `[sp, #-N]!`, and `sub sp, sp, #N`.
            moves_stack: word & 0xffc0_03e0 == 0xa980_03e0
                || word & 0xffe0_0fe0 == 0xf800_0fe0
                || word & 0xff80_03ff == 0xd100_03ff,
            // These are `strb wzr` and `sturb wzr`.
            clears_byte: word & 0xffc0_001f == 0x3900_001f || word & 0xffe0_001f == 0x3800_001f,
            // These are `mov` from a register, and `movz`.
            only_moves: word & 0x7fe0_ffe0 == 0x2a00_03e0 || word & 0x7f80_0000 == 0x5280_0000,
            condition: None,
            flow,
        }
    };
    Ok(words.iter().enumerate().map(convert).collect())
}

/// The instructions that precede the one being decoded. The first of them is at the address
/// `start`.
#[derive(Clone, Copy)]
struct Preceding<'a> {
    words: &'a [u32],
    start: u64,
}

impl Preceding<'_> {
    /// Returns the nearest instruction that may write `register`, and the instructions before that
    /// one.
    fn writer(self, register: u32) -> Option<(u32, Self)> {
        let writes = |&word: &u32| word & 31 == register && !is_branch_or_system(word);
        let distance = self.words.iter().rev().take(MAX_DISTANCE).position(writes)?;
        let (&word, words) = self.words.get(..self.words.len() - distance)?.split_last()?;
        Some((word, Self { words, ..self }))
    }
}

/// Returns the address that `add` computes, if it adds an offset to the page from an `adrp`.
fn page_and_offset(add: u32, before: Preceding) -> Option<u64> {
    if add & 0xffc0_0000 != 0x9100_0000 {
        return None;
    }
    let (adrp, before) = before.writer(add >> 5 & 31)?;
    let pages = ((adrp >> 5 << 13 | (adrp >> 29 & 3) << 11) as i32) >> 11;
    let page = before.start.wrapping_add(4 * before.words.len() as u64) & !0xfff;
    (adrp & 0x9f00_0000 == 0x9000_0000)
        .then(|| page.wrapping_add_signed(i64::from(pages) << 12) | u64::from(add >> 10 & 0xfff))
}

fn flow(word: u32, address: u64, before: Preceding) -> Flow {
    let is = |mask, value| word & mask == value;
    match word {
        0xd503_201f => Flow::Nop,
        // ret, retaa, retab
        0xd65f_0bff | 0xd65f_0fff => Flow::Return,
        _ if is(0xffff_fc1f, 0xd65f_0000) => Flow::Return,
        // bti
        _ if is(0xffff_ff3f, 0xd503_241f) => Flow::Landing,
        // b, bl
        _ if is(0xfc00_0000, 0x1400_0000) => Flow::Jump(relative(address, word, 26)),
        _ if is(0xfc00_0000, 0x9400_0000) => Flow::Call(Some(relative(address, word, 26))),
        // b.cond, cbz and cbnz, tbz and tbnz
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Flow::Branch(relative(address, word >> 5, 19))
        }
        _ if is(0x7e00_0000, 0x3600_0000) => Flow::Branch(relative(address, word >> 5, 14)),
        // br, blr
        _ if is(0xffff_fc1f, 0xd61f_0000) => indirect(word >> 5 & 31, before),
        _ if is(0xfeff_f000, 0xd63f_0000) => Flow::Call(None),
        // These are the other branches to a register, and compare-and-branch.
        _ if is(0xfe00_0000, 0xd600_0000) || is(0x7e00_0000, 0x7400_0000) => Flow::Unknown,
        // brk, udf, and the undefined word of older Go
        0xbea7_1700 => Flow::Trap,
        _ if is(0xffe0_001f, 0xd420_0000) || is(0xffff_0000, 0) => Flow::Trap,
        _ => Flow::Next,
    }
}

/// Classifies a jump to `register`. A compiled `switch` adds an entry of its table to a label that
/// it took with `adr`. In Go it loads a pointer from the table instead.
fn indirect(register: u32, before: Preceding) -> Flow {
    match before.writer(register) {
        Some((sum, before)) if sum & 0xff00_0000 == 0x8b00_0000 => {
            match before.writer(sum >> 5 & 31) {
                Some((label, _)) if label & 0x9f00_0000 == 0x1000_0000 => Flow::Switch,
                _ => Flow::Unknown,
            }
        }
        // ldr xN, [xM, index, lsl #3]
        Some((load, before)) if load & 0xffe0_1c00 == 0xf860_1800 => before
            .writer(load >> 5 & 31)
            .and_then(|(add, before)| page_and_offset(add, before))
            .map_or(Flow::Pointer, |address| {
                Flow::JumpTable(JumpTable { address, relative: false, checked: 0 })
            }),
        _ => Flow::Pointer,
    }
}

fn relative(address: u64, field: u32, bits: u32) -> u64 {
    let words = (field << (32 - bits)) as i32 >> (32 - bits);
    address.wrapping_add_signed(i64::from(words) * 4)
}

fn is_branch_or_system(word: u32) -> bool {
    word & 0x1c00_0000 == 0x1400_0000 && !is_mrs(word)
}

fn is_mrs(word: u32) -> bool {
    word & 0xfff0_0000 == 0xd530_0000
}

fn is_literal(word: u32) -> bool {
    word & 0x3b00_0000 == 0x1800_0000
}

/// Returns whether the kernel accepts a uprobe on the instruction. This follows
/// `arm_probe_decode_insn`, which neither steps nor simulates exceptions, exclusive accesses,
/// authenticated branches, block copies, literals and most system instructions.
fn probeable(word: u32) -> bool {
    let is = |mask, value| word & mask == value;
    // nop, paciasp, pacibsp, bti, and the read of the thread pointer
    let allowed = matches!(word, 0xd503_201f | 0xd503_233f | 0xd503_237f)
        || is(0xffff_ff3f, 0xd503_241f)
        || is(0xffff_ffe0, 0xd53b_d040);
    let system = is(0xffc0_0000, 0xd500_0000);
    let exception = is(0xff00_0000, 0xd400_0000);
    let authenticated = is(0xfe00_0800, 0xd600_0800);
    let exclusive = is(0x3f80_0000, 0x0800_0000);
    let copies = is(0x3b20_0c00, 0x1900_0400);
    allowed || !(system || exception || authenticated || exclusive || copies || is_literal(word))
}
