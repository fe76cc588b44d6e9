//! Turns a row of `.eh_frame`'s call frame information into a rule. A row that is not understood
//! ends the stack.

use gimli::{AArch64, CfaRule, Operation, RegisterRule, UnwindExpression, X86_64};

use super::rule::{ARM64, Layout, Register, Rule, Saved};
use crate::binary::eh_frame::{EhFrameTable, Row};

/// Linkers describe every entry of an x86-64 PLT with one DWARF expression. These are its bytes
/// before and after the literal that says where in an entry the push is done.
const PLT: [&[u8]; 2] = [&[0x77, 8, 0x80, 0, 0x3f, 0x1a], &[0x2a, 0x33, 0x24, 0x22]];
const DW_OP_LIT0: u8 = 0x30;

/// Returns the rule at `address`, or `None` if no FDE covers it.
pub(crate) fn rule(eh_frame: &EhFrameTable, address: u64) -> Option<Rule> {
    eh_frame.fde(address)?;
    Some(eh_frame.row(address).and_then(|row| translate(&row, address)).unwrap_or(Rule::Stop))
}

fn translate(row: &Row, address: u64) -> Option<Rule> {
    if row.is_signal_return {
        return Some(Rule::SIGNAL_RETURN);
    }
    let (fp, return_address) =
        if ARM64 { (AArch64::X29, AArch64::X30) } else { (X86_64::RBP, X86_64::RA) };
    if row.return_address != return_address {
        return None;
    }
    if row.rules.register(return_address) == Some(RegisterRule::Undefined) {
        return Some(Rule::Outermost);
    }
    let (frame, indirect) = match *row.rules.cfa() {
        CfaRule::RegisterAndOffset { register: base, offset } => {
            ((register(base)?, offset.try_into().ok()?), None)
        }
        CfaRule::Expression(expression) => match plt_frame(row, expression, address) {
            Some(size) => ((Register::Sp, size), None),
            None => evaluate(row, expression)?,
        },
    };
    let saved = |register| match row.rules.register(register) {
        None | Some(RegisterRule::SameValue) => Saved::Unchanged,
        Some(RegisterRule::Offset(offset)) => offset.try_into().map_or(Saved::Lost, Saved::InFrame),
        Some(RegisterRule::Expression(expression)) => match evaluate(row, expression) {
            Some(((base, offset), None)) => Saved::At(base, offset),
            _ => Saved::Lost,
        },
        _ => Saved::Lost,
    };
    Some(Rule::Layout(Layout {
        frame,
        indirect,
        return_address: saved(return_address),
        fp: saved(fp),
        bx: saved(X86_64::RBX),
        interrupted: false,
    }))
}

fn register(register: gimli::Register) -> Option<Register> {
    match (ARM64, register) {
        (false, X86_64::RSP) | (true, AArch64::SP) => Some(Register::Sp),
        (false, X86_64::RBP) | (true, AArch64::X29) => Some(Register::Fp),
        (false, X86_64::RBX) => Some(Register::Bx),
        _ => None,
    }
}

fn plt_frame(row: &Row, expression: UnwindExpression<usize>, address: u64) -> Option<i32> {
    let bytes = expression.get(&row.section).ok()?.0.slice();
    let &[pushed_at] = bytes.strip_prefix(PLT[0])?.strip_suffix(PLT[1])? else { return None };
    Some(if address % 16 >= pushed_at.checked_sub(DW_OP_LIT0)?.into() { 16 } else { 8 })
}

/// Matches the expressions `register + offset` and `*(register + offset) + constant`, which are all
/// that compilers and OpenSSL's assembly write. Running an arbitrary expression could loop forever.
fn evaluate(
    row: &Row,
    expression: UnwindExpression<usize>,
) -> Option<((Register, i32), Option<i32>)> {
    let mut operations = expression.get(&row.section).ok()?.operations(row.encoding);
    let Operation::RegisterOffset { register: base, offset, .. } = operations.next().ok()?? else {
        return None;
    };
    let mut next = || operations.next().ok();
    let indirect = match (next()?, next()?, next()?) {
        (None, ..) => None,
        (Some(Operation::Deref { size: 8, .. }), None, _) => Some(0),
        (Some(Operation::Deref { size: 8, .. }), Some(Operation::PlusConstant { value }), None) => {
            Some(value.try_into().ok()?)
        }
        _ => return None,
    };
    Some(((register(base)?, offset.try_into().ok()?), indirect))
}
