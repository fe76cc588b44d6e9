//! Decodes x86, of 64 or 32 bits.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register as Raw,
};

use super::step::{Effect, Flow, Step};
use crate::unwind::Register;

pub(super) const SP: Register = Register(7);
const FP: Register = Register(6);
/// Linkers place a program with fixed addresses above this. Smaller constants are only numbers.
const MIN_FIXED_ADDRESS: u64 = 0x20_0000;
/// The DWARF number of each register, in the order of their encodings.
const NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

/// `word` is the size of a pointer.
pub(super) fn decode(code: &[u8], address: u64, word: i32, with_effects: bool) -> Option<Step> {
    let raw =
        Decoder::try_with_ip(8 * word as u32, code, address, DecoderOptions::NONE).ok()?.decode();
    if raw.is_invalid() {
        return None;
    }
    let is_direct = matches!(raw.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
    let target = is_direct.then(|| raw.near_branch_target());
    let mut effects = Vec::new();
    let flow = match (raw.mnemonic(), raw.flow_control()) {
        (Mnemonic::Nop, _) => Flow::Nop,
        (Mnemonic::Int3 | Mnemonic::Hlt, _) | (_, FlowControl::Exception) => Flow::Trap,
        (Mnemonic::Syscall | Mnemonic::Sysenter | Mnemonic::Int, _) => {
            // These are `rax`, and for `syscall` also `rcx` and `r11`.
            let lost: &[u8] = if word == 8 { &[0, 2, 11] } else { &[0] };
            effects.extend(lost.iter().map(|&number| Effect::Clobber(Register(number))));
            Flow::Next
        }
        // 32-bit code finds its own address this way. In 64-bit code it is a real call, as in musl's
        // `_start`.
        (Mnemonic::Call, _) if word == 4 && target == Some(raw.next_ip()) => {
            effects.push(Effect::Set(SP, SP, -word));
            Flow::Next
        }
        (Mnemonic::Call, _) => Flow::Call(target),
        (Mnemonic::Ret, _) => Flow::Return,
        (_, FlowControl::UnconditionalBranch | FlowControl::IndirectBranch) => {
            target.map_or(Flow::Indirect, Flow::Jump)
        }
        (_, FlowControl::ConditionalBranch) => Flow::Branch(target?),
        (_, FlowControl::Next | FlowControl::XbeginXabortXend) => {
            if with_effects {
                effects = followed(&raw, word).unwrap_or_else(|| clobbers(&raw));
            }
            Flow::Next
        }
        _ => return None,
    };
    let reference = match (raw.mnemonic(), raw.op1_kind()) {
        (Mnemonic::Lea, _) if raw.is_ip_rel_memory_operand() => Some(raw.ip_rel_memory_address()),
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64) => {
            Some(raw.immediate(1)).filter(|&value| value >= MIN_FIXED_ADDRESS)
        }
        _ => None,
    };
    Some(Step { next: raw.next_ip(), flow, effects, reference })
}

fn register(raw: Raw) -> Option<Register> {
    raw.is_gpr().then(|| Register(NUMBERS[raw.full_register().number()]))
}

/// Returns the effects of an instruction that only moves whole words, or adds a constant to one.
fn followed(raw: &Instruction, word: i32) -> Option<Vec<Effect>> {
    let whole = |operand: Raw| register(operand).filter(|_| operand.size() == word as usize);
    let [first, second] = [raw.op0_register(), raw.op1_register()].map(whole);
    let is_plain = raw.memory_index() == Raw::None && raw.segment_prefix() == Raw::None;
    let memory = whole(raw.memory_base())
        .filter(|_| is_plain)
        .map(|base| (base, raw.memory_displacement32() as i32));
    let constant = raw.try_immediate(1).ok().map(|value| value as i32);
    let moved = raw.stack_pointer_increment();
    Some(match (raw.mnemonic(), first, second, memory) {
        (Mnemonic::Push, Some(from), ..) => {
            vec![Effect::Store(from, SP, -word), Effect::Set(SP, SP, -word)]
        }
        (Mnemonic::Pop, Some(to), ..) if to != SP => {
            vec![Effect::Load(to, SP, 0), Effect::Set(SP, SP, word)]
        }
        (
            Mnemonic::Push
            | Mnemonic::Pushfd
            | Mnemonic::Pushfq
            | Mnemonic::Popfd
            | Mnemonic::Popfq,
            ..,
        ) => {
            vec![Effect::Set(SP, SP, moved)]
        }
        (Mnemonic::Pop, ..) if raw.op0_kind() == OpKind::Memory => vec![Effect::Set(SP, SP, moved)],
        (Mnemonic::Leave, ..) => vec![Effect::Set(SP, FP, word), Effect::Load(FP, FP, 0)],
        (Mnemonic::Add, Some(to), ..) => vec![Effect::Set(to, to, constant?)],
        (Mnemonic::Sub, Some(to), ..) => vec![Effect::Set(to, to, constant?.checked_neg()?)],
        (Mnemonic::Lea, Some(to), _, Some((base, offset))) => vec![Effect::Set(to, base, offset)],
        (Mnemonic::Mov, Some(to), Some(from), _) => vec![Effect::Set(to, from, 0)],
        (Mnemonic::Mov, Some(to), _, Some((base, offset))) => vec![Effect::Load(to, base, offset)],
        (Mnemonic::Mov, _, Some(from), Some((base, offset))) => {
            vec![Effect::Store(from, base, offset)]
        }
        (Mnemonic::Xor, ..)
            if raw.op0_register() == raw.op1_register() && raw.op0_register().size() >= 4 =>
        {
            vec![Effect::Zero(register(raw.op0_register())?)]
        }
        _ => return None,
    })
}

fn clobbers(raw: &Instruction) -> Vec<Effect> {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info_options(raw, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers();
    let is_read = |access| matches!(access, OpAccess::None | OpAccess::Read | OpAccess::CondRead);
    let written = used.iter().filter(|it| !is_read(it.access()));
    written.filter_map(|it| register(it.register())).map(Effect::Clobber).collect()
}

/// Returns whether the code sets `rax` to `rt_sigreturn`'s number and makes that system call.
pub(super) fn is_signal_return(code: &[u8]) -> bool {
    matches!(
        code,
        [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05, ..] | [0xb8, 15, 0, 0, 0, 0x0f, 0x05, ..]
    )
}

/// Returns whether `code`, the start of a function, sets up a frame pointer.
pub(super) fn sets_frame_pointer(code: &[u8]) -> bool {
    const PUSH_BP: u8 = 0x55;
    const MOV_BP_SP: [u8; 2] = [0x89, 0xe5];
    let code = if code.starts_with(&[0xf3, 0x0f, 0x1e]) {
        code.get(4..).unwrap_or_default()
    } else {
        code
    };
    code.first() == Some(&PUSH_BP) && code.windows(2).any(|bytes| bytes == MOV_BP_SP)
}
