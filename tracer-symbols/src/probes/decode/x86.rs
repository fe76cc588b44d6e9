//! Decodes x86-64, and recognises the jump tables that compilers emit.

use anyhow::{Result, ensure};
use iced_x86::{
    Code, Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction as Raw,
    InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::instruction::{Flow, Instruction, JumpTable, PROLOGUE};

/// The instruction that writes a register is looked for at most this far back.
const MAX_DISTANCE: usize = 4096;

/// A call's state is in these registers: the stack pointer and the arguments.
const CALL: [Register; 7] = {
    use Register::*;
    [RSP, RDI, RSI, RDX, RCX, R8, R9]
};

pub(crate) fn decode(code: &[u8], start: u64) -> Result<Vec<Instruction>> {
    let all: Vec<Raw> =
        Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().collect();
    let mut info = InstructionInfoFactory::new();
    let convert = |(index, raw): (usize, &Raw)| {
        ensure!(!raw.is_invalid(), "the bytes at {:#x} are not an instruction", raw.ip());
        let bytes = code.get(raw.ip().wrapping_sub(start) as usize..).unwrap_or_default();
        let flow = match flow(raw, all.get(..index).unwrap_or_default()) {
            // glibc hops over a `lock` prefix while the process has one thread.
            Flow::Branch(target)
                if target == raw.next_ip().wrapping_add(1)
                    && bytes.get(raw.len()) == Some(&0xf0) =>
            {
                Flow::Branch(raw.next_ip())
            }
            flow => flow,
        };
        let early = index < PROLOGUE;
        Ok(Instruction {
            address: raw.ip(),
            end: raw.next_ip(),
            flow,
            reference: reference(raw),
            probeable: probeable(raw, bytes),
            loads_literal: false,
            keeps_call: early && !CALL.iter().any(|&register| writes(&mut info, raw, register)),
            moves_stack: early && writes(&mut info, raw, Register::RSP),
            clears_byte: raw.code() == Code::Mov_rm8_imm8
                && raw.op0_kind() == OpKind::Memory
                && raw.immediate8() == 0,
            only_moves: only_moves(raw),
            condition: condition(raw),
        })
    };
    all.iter().enumerate().map(convert).collect()
}

fn flow(raw: &Raw, before: &[Raw]) -> Flow {
    let target = (raw.op0_kind() == OpKind::NearBranch64).then(|| raw.near_branch_target());
    match (raw.mnemonic(), raw.flow_control()) {
        (Mnemonic::Nop, _) => Flow::Nop,
        (Mnemonic::Endbr64, _) => Flow::Landing,
        (Mnemonic::Int3 | Mnemonic::Hlt, _) | (_, FlowControl::Exception) => Flow::Trap,
        (Mnemonic::Xbegin, _) | (_, FlowControl::ConditionalBranch) => {
            target.map_or(Flow::Unknown, Flow::Branch)
        }
        (_, FlowControl::UnconditionalBranch) => target.map_or(Flow::Unknown, Flow::Jump),
        (_, FlowControl::Call | FlowControl::IndirectCall) => Flow::Call(target),
        (_, FlowControl::Return) if raw.code() == Code::Retnq => Flow::Return,
        (_, FlowControl::IndirectBranch) if raw.code() == Code::Jmp_rm64 => indirect(raw, before),
        (_, FlowControl::Return | FlowControl::IndirectBranch) => Flow::Unknown,
        _ => Flow::Next,
    }
}

fn only_moves(raw: &Raw) -> bool {
    let is_in_registers = raw.op0_kind() == OpKind::Register && raw.op1_kind() != OpKind::Memory;
    match raw.mnemonic() {
        Mnemonic::Mov | Mnemonic::Movzx => is_in_registers,
        Mnemonic::Xor => is_in_registers && raw.op0_register() == raw.op1_register(),
        // Saving and restoring the frame pointer does no other work.
        Mnemonic::Push | Mnemonic::Pop => raw.op0_register() == Register::RBP,
        _ => false,
    }
}

fn condition(raw: &Raw) -> Option<u8> {
    // The decoder numbers the conditions as the processor does, but after a `None` at 0.
    (raw.condition_code() as u8).checked_sub(1).filter(|_| raw.is_jcc_short_or_near())
}

/// Classifies an indirect jump by the instructions that computed its target.
fn indirect(jump: &Raw, before: &[Raw]) -> Flow {
    let table = |address, relative| {
        Flow::JumpTable(JumpTable { address, relative, checked: range_check(before) })
    };
    let load = |load: &Raw, before: &[Raw]| {
        let base = match (load.memory_base(), load.memory_index()) {
            (_, Register::None) => None,
            (Register::None, _) => Some(0),
            (base, _) => constant(base, before),
        };
        base.map_or(Flow::Pointer, |base| {
            table(base.wrapping_add(load.memory_displacement64()), false)
        })
    };
    if jump.op0_kind() == OpKind::Memory {
        return load(jump, before);
    }
    let Some((source, earlier)) = writer(jump.op0_register(), block(before)) else {
        return Flow::Pointer;
    };
    let earlier =
        before.get(..before.len() - block(before).len() + earlier.len()).unwrap_or_default();
    let sum = |a, b| {
        constant(a, earlier)
            .or_else(|| constant(b, earlier))
            .map_or(Flow::Unknown, |at| table(at, true))
    };
    match source.mnemonic() {
        Mnemonic::Mov if source.op1_kind() == OpKind::Memory => load(source, earlier),
        Mnemonic::Add if source.op1_kind() == OpKind::Register => {
            sum(source.op1_register(), source.op0_register())
        }
        Mnemonic::Lea if source.memory_index() != Register::None => {
            sum(source.memory_base(), source.memory_index())
        }
        Mnemonic::Add | Mnemonic::Sub => Flow::Unknown,
        _ => Flow::Pointer,
    }
}

/// Returns the last instructions of `before`, from which control runs straight on to what follows
/// them.
fn block(before: &[Raw]) -> &[Raw] {
    let continues = |raw: &&Raw| {
        matches!(raw.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
    };
    let length = before.iter().rev().take(MAX_DISTANCE).take_while(continues).count();
    before.get(before.len() - length..).unwrap_or_default()
}

/// Returns the last instruction that writes `register`, and the instructions before that one.
fn writer(register: Register, before: &[Raw]) -> Option<(&Raw, &[Raw])> {
    let mut info = InstructionInfoFactory::new();
    let distance =
        before.iter().rev().take(MAX_DISTANCE).position(|raw| writes(&mut info, raw, register))?;
    before.get(..before.len() - distance)?.split_last()
}

/// Returns the constant address in `register`. In a loop, the register is loaded ahead of the loop,
/// perhaps with an epilogue in between.
fn constant(register: Register, before: &[Raw]) -> Option<u64> {
    let loads = |raw: &Raw| raw.code() == Code::Lea_r64_m && raw.is_ip_rel_memory_operand();
    let source = match writer(register, block(before)) {
        Some((source, _)) => source,
        None => before
            .iter()
            .rev()
            .take(MAX_DISTANCE)
            .find(|raw| loads(raw) && raw.op0_register() == register)?,
    };
    loads(source).then(|| source.ip_rel_memory_address())
}

/// Returns the number of cases that a `cmp` and a `ja` just before the jump let through.
fn range_check(before: &[Raw]) -> u64 {
    let mut recent = block(before)
        .iter()
        .rev()
        .take(12)
        .skip_while(|raw| raw.flow_control() == FlowControl::Next);
    match (recent.next(), recent.find(|raw| raw.rflags_modified() != 0)) {
        (Some(branch), Some(test))
            if branch.mnemonic() == Mnemonic::Ja && test.mnemonic() == Mnemonic::Cmp =>
        {
            test.try_immediate(1).ok().and_then(|last| last.checked_add(1)).unwrap_or(0)
        }
        _ => 0,
    }
}

fn writes(info: &mut InstructionInfoFactory, raw: &Raw, register: Register) -> bool {
    info.info(raw).used_registers().iter().any(|used| {
        used.register().full_register() == register
            && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
    })
}

fn reference(raw: &Raw) -> Option<u64> {
    (0..raw.op_count()).find_map(|operand| match raw.op_kind(operand) {
        OpKind::Memory if matches!(raw.memory_base(), Register::RIP | Register::None) => {
            Some(raw.memory_displacement64())
        }
        _ => None,
    })
}

/// Returns whether a uprobe on the instruction works. This follows the kernel's `uprobe_init_insn`
/// and `branch_setup_xol_ops`.
fn probeable(raw: &Raw, bytes: &[u8]) -> bool {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let mut prefixes = bytes.iter().take_while(is_prefix);
    let opcode = bytes.iter().find(|byte| !is_prefix(byte));
    let branches = raw.flow_control() != FlowControl::Next || opcode == Some(&0x90);
    // The kernel takes a VEX opcode for the one-byte one: it would emulate `vpor` as `jmp`.
    raw.encoding() == EncodingKind::Legacy
        && !prefixes.any(|byte| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0xf0) || (*byte == 0x66 && branches))
        && !matches!(raw.flow_control(), FlowControl::Interrupt | FlowControl::Exception | FlowControl::XbeginXabortXend)
        && !raw.is_privileged()
        // A single step ends after one repetition, and the probe would fire again for the next.
        && !(raw.is_string_instruction() && (raw.has_rep_prefix() || raw.has_repne_prefix()))
        // These would let the program, or its child, keep the trap flag that makes the processor
        // single-step.
        && !matches!(raw.mnemonic(), Mnemonic::Pushf | Mnemonic::Pushfq | Mnemonic::Syscall | Mnemonic::Sysenter)
        // `arch_uprobe_optimize` turns this no-op into a call, which Go's runtime cannot unwind.
        && !(raw.mnemonic() == Mnemonic::Nop && raw.len() == 5)
        // `mov ss` masks the single-step trap, and `xchg r8, rax` would be emulated as a no-op.
        && opcode != Some(&0x8e)
        && (opcode != Some(&0x90) || raw.mnemonic() != Mnemonic::Xchg)
}
