//! Decodes arm64.

use super::step::{Effect, Flow, Step};
use crate::unwind::Register;

pub(super) const SP: Register = Register(31);

pub(super) fn decode(code: &[u8], address: u64) -> Option<Step> {
    let word = u32::from_le_bytes(*code.first_chunk()?);
    let is = |mask, value| word & mask == value;
    let relative =
        |field: u32, bits: u32| address.wrapping_add_signed(i64::from(signed(field, bits)) * 4);
    let flow = match word {
        0xd503_201f => Flow::Nop,
        // ret, retaa, retab
        0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff => Flow::Return,
        // b, bl
        _ if is(0xfc00_0000, 0x1400_0000) => Flow::Jump(relative(word, 26)),
        _ if is(0xfc00_0000, 0x9400_0000) => Flow::Call(Some(relative(word, 26))),
        // b.cond, cbz and cbnz, tbz and tbnz
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Flow::Branch(relative(word >> 5, 19))
        }
        _ if is(0x7e00_0000, 0x3600_0000) => Flow::Branch(relative(word >> 5, 14)),
        // blr, and then the other branches to a register
        _ if is(0xfeff_f000, 0xd63f_0000) => Flow::Call(None),
        _ if is(0xfe00_0000, 0xd600_0000) => Flow::Indirect,
        // brk, udf
        _ if is(0xffe0_001f, 0xd420_0000) || is(0xffff_0000, 0) => Flow::Trap,
        _ => Flow::Next,
    };
    let effects = if flow == Flow::Next { effects(word) } else { Vec::new() };
    Some(Step { next: address.checked_add(4)?, flow, effects, reference: reference(code, address) })
}

fn signed(field: u32, bits: u32) -> i32 {
    (field << (32 - bits)) as i32 >> (32 - bits)
}

/// Returns the address that an `adrp` computes together with an `add` soon after it.
fn reference(code: &[u8], address: u64) -> Option<u64> {
    let mut words = code.as_chunks().0.iter().take(8).map(|&word| u32::from_le_bytes(word));
    let adrp = words.next().filter(|word| word & 0x9f00_0000 == 0x9000_0000)?;
    let add = words.find(|word| word & 0xffc0_03e0 == 0x9100_0000 | (adrp & 31) << 5)?;
    let pages = signed(adrp >> 5 << 2 | adrp >> 29 & 3, 21);
    Some(
        (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12)
            | u64::from(add >> 10 & 0xfff),
    )
}

fn effects(word: u32) -> Vec<Effect> {
    let is = |mask, value| word & mask == value;
    let [rd, rn, rm] = [0, 5, 16].map(|shift| Register((word >> shift & 31) as u8));
    // In most instructions, register 31 is the constant zero and not the stack pointer.
    let clobber = || Vec::from_iter((rd != SP).then_some(Effect::Clobber(rd)));
    match word {
        // add and sub of a constant
        _ if is(0xbf80_0000, 0x9100_0000) => {
            let constant = ((word >> 10 & 0xfff) << (12 * (word >> 22 & 1))) as i32;
            vec![Effect::Set(rd, rn, if word >> 30 & 1 == 0 { constant } else { -constant })]
        }
        // These are add and sub of an extended register, and logic with a constant. They can write
        // the stack pointer.
        _ if is(0x3f20_0000, 0x0b20_0000)
            || is(0x1f80_0000, 0x1200_0000) && !is(0x6000_0000, 0x6000_0000) =>
        {
            vec![Effect::Clobber(rd)]
        }
        // mov of a register, and of zero
        _ if is(0xffe0_ffe0, 0xaa00_03e0) && rd != SP && rm != SP => vec![Effect::Set(rd, rm, 0)],
        _ if (is(0x7fff_ffe0, 0x2a1f_03e0) || is(0x7fff_ffe0, 0x5280_0000)) && rd != SP => {
            vec![Effect::Zero(rd)]
        }
        // svc
        _ if is(0xffe0_001f, 0xd400_0001) => vec![Effect::Clobber(Register(0)), Effect::SystemCall],
        // mrs, and then the other system instructions
        _ if is(0xfff0_0000, 0xd530_0000) => clobber(),
        _ if is(0x1c00_0000, 0x1400_0000) => Vec::new(),
        _ if is(0x0a00_0000, 0x0800_0000) => transfer(word),
        // ccmp and ccmn
        _ if is(0x3fe0_0000, 0x3a40_0000) => Vec::new(),
        // Among floating-point and vector instructions, only conversions and `umov` write a general
        // register.
        _ if is(0x0e00_0000, 0x0e00_0000) => {
            let converts = is(0x5f20_fc00, 0x1e20_0000) && !matches!(word >> 16 & 7, 2 | 3 | 7);
            if converts || is(0xbfe0_ec00, 0x0e00_2c00) { clobber() } else { Vec::new() }
        }
        _ => clobber(),
    }
}

/// Returns the effects of a load or a store.
fn transfer(word: u32) -> Vec<Effect> {
    let is = |mask, value| word & mask == value;
    let [first, base, second] = [0, 5, 10].map(|shift| Register((word >> shift & 31) as u8));
    let is_vector = word >> 26 & 1 != 0;
    let is_pair = is(0x3a00_0000, 0x2800_0000);
    let size = word >> 30;
    // `mode` is 1 if the base moves after the access, and 3 if it moves before.
    let (offset, mode) = if is_pair {
        let scale = if is_vector { 2 + size } else { 2 + size / 2 };
        (Some(signed(word >> 15, 7) << scale), word >> 23 & 3)
    } else if is(0x3b20_0000, 0x3800_0000) {
        (Some(signed(word >> 12, 9)), word >> 10 & 3)
    } else {
        (is(0x3b00_0000, 0x3900_0000).then_some(((word >> 10 & 0xfff) << size) as i32), 0)
    };
    let is_store = offset.is_some() && word >> 22 & if is_pair { 1 } else { 3 } == 0;
    let is_whole = size == if is_pair { 2 } else { 3 };
    let at = offset.filter(|_| is_whole).map(|offset| if mode == 1 { 0 } else { offset });
    let registers = [(first, 0), (second, 8)].into_iter().take(if is_pair { 2 } else { 1 });
    let mut effects = Vec::new();
    for (register, further) in registers.filter(|(register, _)| !is_vector && *register != SP) {
        effects.extend(match (is_store, at) {
            (true, Some(at)) => Some(Effect::Store(register, base, at + further)),
            (true, None) => None,
            (false, Some(at)) if register != base => {
                Some(Effect::Load(register, base, at + further))
            }
            (false, _) => Some(Effect::Clobber(register)),
        });
    }
    effects.extend(offset.filter(|_| mode % 2 == 1).map(|offset| Effect::Set(base, base, offset)));
    effects
}

/// Returns whether the code sets `x8` to `rt_sigreturn`'s number and makes that system call.
pub(super) fn is_signal_return(code: &[u8]) -> bool {
    code.starts_with(&0xd400_0001_d280_1168u64.to_le_bytes())
}

/// Returns whether `code`, the start of a function, has an `add x29, sp, #N`.
pub(super) fn sets_frame_pointer(code: &[u8]) -> bool {
    code.as_chunks().0.iter().any(|&word| u32::from_le_bytes(word) & 0xffc0_03ff == 0x9100_03fd)
}
