//! Unwinds a frame in the interpreter.

use tracer_format::schema::CutReason;

use super::callers::Callee;
use super::{Activation, Bytecode, LOST, Step, Unwinder};
use crate::runtimes::hotspot::jvm::Slots;
use crate::runtimes::hotspot::names;
use crate::runtimes::hotspot::offsets::InterpreterFrame;
use crate::unwind::registers::ARM64;
use crate::unwind::{Frame, Layout, Register, Saved};

/// The register that points to the current bytecode.
const BCP: Register = Register(if ARM64 { 22 } else { 13 });

/// The registers that hold the caller's stack pointer while a method is left. On x86-64 it is `rbx`.
const SENDER_SP_ON_EXIT: [Register; 2] =
    if ARM64 { [Register(20), Register(9)] } else { [Register(3); 2] };

const WHOLE: Layout = Layout {
    indirect: Some(0),
    return_address: Saved::At(Register::FP, 8),
    fp: Saved::At(Register::FP, 0),
    ..Layout::ending_at(Register::FP, -(InterpreterFrame::SENDER_SP as i32))
};

impl Unwinder<'_> {
    pub(super) fn in_interpreter(&mut self, frame: &Frame) -> Step {
        let vm = self.jvm.vm;
        let Some((sp, fp)) = frame.get(Register::SP).zip(frame.get(Register::FP)) else {
            return LOST;
        };
        let fixed_part = fp.saturating_sub(vm.offsets.frame.bcp);
        let slots = Slots::of(vm, fp, frame.stack).filter(|_| sp <= fixed_part);
        if !frame.interrupted {
            let is_own = !vm.interpreter.is_frameless(frame.ip)
                || self.skips_nothing(frame, fixed_part, |it| vm.interpreter.code.contains(&it));
            return match slots {
                Some(slots) if is_own => self.whole(frame, slots, Bytecode::Saved),
                None if frame.stack.read(fp) == Err(CutReason::TooDeep) => {
                    (Activation::Hidden, Err(CutReason::TooDeep))
                }
                _ => LOST,
            };
        }

        // While a method is entered or left, the frame pointer is the caller's. Compiled code may
        // never have touched it, so it can be that of any interpreted frame further up. But such a
        // frame says that it is in a call.
        let slots = slots.filter(|&slots| self.jvm.interpreted(slots).is_some());
        let bytecode = Bytecode::InRegister(frame.get(BCP));
        let last_sp = frame.stack.word(fp.wrapping_sub(InterpreterFrame::LAST_SP));
        if let (Some(slots), Some(0)) = (slots, last_sp) {
            return self.whole(frame, slots, bytecode);
        }
        let is_being_built = sp <= fp && sp > fixed_part;
        let layout = if is_being_built { self.half_built(frame, sp == fp) } else { None };
        let [first, second] = SENDER_SP_ON_EXIT;
        let pointers = [vm.offsets.frame.sender_sp, first, second].map(|register| (register, 0));
        match (layout.map_or_else(|| self.out_of_transit(frame, &pointers), Ok), slots) {
            // The frame is about to make its call, or has just come back from it.
            (Err(_), Some(slots)) if self.has_no_callee(frame) => {
                self.whole(frame, slots, Bytecode::Saved)
            }
            (layout, _) => (Activation::Stub(names::of_stub("interpreter")), layout),
        }
    }

    /// Returns whether no compiled frame lies between the stack pointer and the interpreted frame at
    /// the frame pointer. The frame's own operands can be stale return addresses, so they are left out.
    pub(super) fn has_no_callee(&self, frame: &Frame) -> bool {
        let Some(fp) = frame.get(Register::FP) else { return false };
        let fixed_part = fp.saturating_sub(self.jvm.vm.offsets.frame.bcp);
        let operands = match frame.stack.word(fp.wrapping_sub(InterpreterFrame::LAST_SP)) {
            None | Some(0) => fixed_part,
            // From JDK 22 it is in words from the frame pointer.
            Some(words) if (words as i64) < 0 => fp.wrapping_add(words.wrapping_mul(8)),
            Some(address) => address,
        };
        self.skips_nothing(frame, operands.min(fixed_part), |_| false)
    }

    fn whole(&mut self, frame: &Frame, slots: Slots, bytecode: Bytecode) -> Step {
        (Activation::Interpreted(slots, bytecode), self.confirm(frame, WHOLE, Callee::Method))
    }

    /// The caller's stack pointer is the first word that is pushed after the frame pointer.
    fn half_built(&mut self, frame: &Frame, is_empty: bool) -> Option<Layout> {
        let sender_sp = self.jvm.vm.offsets.frame.sender_sp;
        let in_register = Layout { frame: (sender_sp, 0), indirect: None, ..WHOLE };
        Some(if is_empty { in_register } else { WHOLE })
            .filter(|layout| self.fits(frame, layout, Callee::Method))
    }
}
