//! Turns a row of call frame information into a rule. A row that is not understood ends the stack.

use gimli::{CfaRule, Operation, RegisterRule, UnwindExpression};
use tracer_format::schema::CutReason;

use super::registers::{ARM64, COUNT, PRESERVED, Register};
use super::rule::{Layout, Rule, Saved, Slot};
use crate::binary::call_frames::{CallFrames, Row};

/// Linkers describe every entry of an x86 PLT with one DWARF expression. These are its bytes before
/// and after the literal that says where in an entry the push is done, for 64 and for 32 bits.
const PLT: [&[u8]; 2] = [&[0x77, 8, 0x80, 0, 0x3f, 0x1a], &[0x2a, 0x33, 0x24, 0x22]];
const NARROW_PLT: [&[u8]; 2] = [&[0x74, 4, 0x78, 0, 0x3f, 0x1a], &[0x2a, 0x32, 0x24, 0x22]];
const DW_OP_LIT0: u8 = 0x30;
/// The 64-bit number of each register of 32-bit x86.
const WIDENED: [u8; 8] = [0, 2, 1, 3, 7, 6, 4, 5];

/// Returns the rule at `address`, or `None` if no FDE covers it. `is_narrow` means 32-bit x86.
pub(crate) fn rule(table: &CallFrames, address: u64, is_narrow: bool) -> Option<Rule> {
    table.fde(address)?;
    let rule =
        table.row(address).and_then(|row| Translation { row: &row, is_narrow }.rule(address));
    Some(rule.unwrap_or(Rule::Stop(CutReason::NoUnwindTable)))
}

struct Translation<'a> {
    row: &'a Row<'a>,
    is_narrow: bool,
}

impl Translation<'_> {
    fn rule(&self, address: u64) -> Option<Rule> {
        let Row { rules, return_address, is_signal_return, .. } = self.row;
        if *is_signal_return && !self.is_narrow {
            return Some(Rule::SignalReturn);
        }
        let return_address = match rules.register(*return_address) {
            Some(RegisterRule::Undefined) => return Some(Rule::Outermost),
            None | Some(RegisterRule::SameValue) => {
                Saved::In(self.register(*return_address).filter(|_| ARM64)?)
            }
            Some(rule) => self.saved(rule),
        };
        let (frame, indirect) = match *rules.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                ((self.register(register)?, offset.try_into().ok()?), None)
            }
            CfaRule::Expression(expression) => match self.plt_frame(expression, address) {
                Some(size) => ((Register::SP, size), None),
                None => self.evaluate(expression)?,
            },
        };
        let mut layout = Layout {
            frame,
            indirect,
            return_address,
            fp: self.preserved(Register::FP),
            others: PRESERVED.map(Register).map(|it| Slot::of(it, self.preserved(it))),
            interrupted: *is_signal_return,
        };
        // `longjmp` and signal frames can give the stack pointer a rule of its own. The canonical
        // frame address then only locates the saved registers.
        let rebased = |saved| match saved {
            Saved::InFrame(offset) => {
                frame.1.checked_add(offset).map_or(Saved::Lost, |at| Saved::At(frame.0, at))
            }
            saved => saved,
        };
        (layout.frame, layout.indirect) = match rebased(self.preserved(Register::SP)) {
            Saved::At(base, offset) if indirect.is_none() => ((base, offset), Some(0)),
            Saved::In(holder) if indirect.is_none() && holder != Register::SP => {
                ((holder, 0), None)
            }
            _ => return Some(Rule::Layout(layout)),
        };
        (layout.return_address, layout.fp) = (rebased(return_address), rebased(layout.fp));
        layout.others.fill(Slot::LOST);
        Some(Rule::Layout(layout))
    }

    fn register(&self, gimli::Register(number): gimli::Register) -> Option<Register> {
        match self.is_narrow {
            true => WIDENED.get(usize::from(number)).copied().map(Register),
            false => (usize::from(number) < COUNT).then_some(Register(number as u8)),
        }
    }

    fn preserved(&self, register: Register) -> Saved {
        let mut rules = self.row.rules.registers();
        match rules.find(|(number, _)| self.register(*number) == Some(register)) {
            None | Some((_, RegisterRule::SameValue)) => Saved::In(register),
            Some((_, rule)) => self.saved(rule.clone()),
        }
    }

    fn saved(&self, rule: RegisterRule<usize>) -> Saved {
        match rule {
            RegisterRule::Offset(offset) => offset.try_into().map_or(Saved::Lost, Saved::InFrame),
            RegisterRule::Register(holder) => self.register(holder).map_or(Saved::Lost, Saved::In),
            RegisterRule::Expression(expression) => match self.evaluate(expression) {
                Some(((base, offset), None)) => Saved::At(base, offset),
                _ => Saved::Lost,
            },
            _ => Saved::Lost,
        }
    }

    fn plt_frame(&self, expression: UnwindExpression<usize>, address: u64) -> Option<i32> {
        let ([before, after], word) = if self.is_narrow { (NARROW_PLT, 4) } else { (PLT, 8) };
        let bytes = self.row.expression(expression)?.0.slice();
        let &[pushed_at] = bytes.strip_prefix(before)?.strip_suffix(after)? else { return None };
        Some(if address % 16 >= pushed_at.checked_sub(DW_OP_LIT0)?.into() {
            2 * word
        } else {
            word
        })
    }

    /// Matches the expressions `register + offset` and `*(register + offset) + constant`, which are
    /// all that compilers and OpenSSL's assembly write. Running an arbitrary expression could loop
    /// forever.
    fn evaluate(
        &self,
        expression: UnwindExpression<usize>,
    ) -> Option<((Register, i32), Option<i32>)> {
        let mut operations = self.row.expression(expression)?.operations(self.row.encoding);
        let Operation::RegisterOffset { register, offset, .. } = operations.next().ok()?? else {
            return None;
        };
        let mut next = || operations.next().ok();
        let indirect = match (next()?, next()?, next()?) {
            (None, ..) => None,
            (Some(Operation::Deref { .. }), None, _) => Some(0),
            (Some(Operation::Deref { .. }), Some(Operation::PlusConstant { value }), None) => {
                Some(value.try_into().ok()?)
            }
            _ => return None,
        };
        Some(((self.register(register)?, offset.try_into().ok()?), indirect))
    }
}
