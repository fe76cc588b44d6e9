//! Decodes the arm64 instructions that change control flow.

use anyhow::{Result, ensure};

use super::instruction::{Flow, Instruction};

pub fn decode(code: &[u8], start: u64) -> Result<Vec<Instruction>> {
    let (words, rest) = code.as_chunks();
    ensure!(rest.is_empty() && start.is_multiple_of(4), "it is not a whole number of instructions");
    let words: Vec<u32> = words.iter().copied().map(u32::from_le_bytes).collect();
    let convert = |(index, &word): (usize, &u32)| {
        let address = start.wrapping_add(4 * index as u64);
        let flow = flow(word, address, words.get(..index).unwrap_or_default());
        Instruction {
            address,
            end: address.wrapping_add(4),
            // A load of a literal.
            reference: (word & 0x3b00_0000 == 0x1800_0000)
                .then(|| relative(address, word >> 5, 19)),
            probeable: flow != Flow::Trap && probeable(word),
            keeps_stack: matches!(flow, Flow::Nothing | Flow::Landing)
                || is_system(word)
                || is_ordered(word),
            flow,
        }
    };
    Ok(words.iter().enumerate().map(convert).collect())
}

fn flow(word: u32, address: u64, before: &[u32]) -> Flow {
    let is = |mask, value| word & mask == value;
    match word {
        0xd503_201f => Flow::Nothing,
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
        // Other branches to a register, and compare-and-branch.
        _ if is(0xfe00_0000, 0xd600_0000) || is(0x7e00_0000, 0x7400_0000) => Flow::Unknown,
        // brk, udf
        _ if is(0xffe0_001f, 0xd420_0000) || is(0xffff_0000, 0) => Flow::Trap,
        _ => Flow::Next,
    }
}

/// A switch adds an entry of its table to a label that it took with `adr`.
fn indirect(register: u32, before: &[u32]) -> Flow {
    let mut recent = before.iter().rev().take(8);
    match recent.find(|&&word| word & 31 == register) {
        Some(sum) if sum & 0xff00_0000 == 0x8b00_0000 => {
            let label = 0x1000_0000 | (sum >> 5 & 31);
            if recent.any(|word| word & 0x9f00_001f == label) {
                Flow::Switch
            } else {
                Flow::Unknown
            }
        }
        _ => Flow::Pointer,
    }
}

fn relative(address: u64, field: u32, bits: u32) -> u64 {
    let words = (field << (32 - bits)) as i32 >> (32 - bits);
    address.wrapping_add_signed(i64::from(words) * 4)
}

/// Hints, barriers, `mrs` and `msr`.
fn is_system(word: u32) -> bool {
    word & 0xffc0_0000 == 0xd500_0000
}

/// `ldar` and `stlr`. Unlike `ldxr`, they start no sequence that a probe after them would break.
fn is_ordered(word: u32) -> bool {
    word & 0x3fa0_0000 == 0x0880_0000
}

/// Follows `arm_probe_decode_insn`, which neither steps nor simulates exceptions, exclusive
/// accesses, authenticated branches and most system instructions.
fn probeable(word: u32) -> bool {
    // nop, paciasp, pacibsp, bti
    let hint = matches!(word, 0xd503_201f | 0xd503_233f | 0xd503_237f)
        || word & 0xffff_ff3f == 0xd503_241f;
    let authenticated = word & 0xfe00_0800 == 0xd600_0800;
    let (exception, exclusive) =
        (word & 0xff00_0000 == 0xd400_0000, word & 0x3f00_0000 == 0x0800_0000);
    hint || !(is_system(word) || authenticated || exception || exclusive)
}
