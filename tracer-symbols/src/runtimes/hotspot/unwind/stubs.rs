//! Unwinds the JVM's stubs, and the code that runs between a call and its method.

use tracer_format::schema::CutReason;

use super::Unwinder;
use super::callers::{Callee, whole_frame};
use crate::runtimes::hotspot::blobs::{Blob, StubKind};
use crate::unwind::registers::ARM64;
use crate::unwind::{Frame, Layout, Register, Saved};

pub(super) const BY_FRAME_POINTER: Layout = Layout::ending_at(Register::FP, 16);

/// The caller's stack pointer in code that has at most popped the return address.
pub(super) const UNMOVED: [(Register, i32); 2] = [Layout::ENTRY.frame, (Register::SP, 0)];

/// On the way into compiled code, x86-64 moves arguments through `r13`, and has the old stack pointer in
/// `r11` and then in `rax`.
const INTO_COMPILED: &[(Register, i32)] =
    if ARM64 { &[] } else { &[(Register(11), 8), (Register(0), 8)] };

/// Where code without a frame can have the return address, and where the caller's frame pointer then
/// is. x86-64 pops the address into `rax` or `r13` while it moves the stack pointer.
const RETURN_ADDRESSES: &[(Saved, Saved)] = if ARM64 {
    &[(Saved::In(Register::LR), Saved::In(Register::FP))]
} else {
    &[
        (Saved::At(Register::SP, 0), Saved::In(Register::FP)),
        (Saved::In(Register(0)), Saved::In(Register::FP)),
        (Saved::In(Register(13)), Saved::In(Register::FP)),
        (Saved::At(Register::SP, 8), Saved::At(Register::SP, 0)),
    ]
};

impl Unwinder<'_> {
    pub(super) fn out_of_stub(
        &mut self,
        frame: &Frame,
        blob: &Blob,
        kind: StubKind,
    ) -> Result<Layout, CutReason> {
        let sender_sp = self.jvm.vm.offsets.frame.sender_sp;
        match (kind, frame.interrupted, whole_frame(blob)) {
            (StubKind::Dispatch, true, _) => self.out_of_transit(frame, &UNMOVED),
            // The interpreter passes its stack pointer in a register, and so does an adapter that leads
            // there, before it moves the stack pointer.
            (StubKind::Adapter, true, _) => {
                let is_unset =
                    self.instructions.will_set(blob, frame.ip, sender_sp, &mut self.jvm.memory);
                let held = [(sender_sp, 0)];
                let pointers =
                    if is_unset.ok_or(CutReason::Runtime)? { &UNMOVED[..] } else { &held };
                self.out_of_transit(frame, pointers)
                    .or_else(|_| self.out_of_transit(frame, INTO_COMPILED))
            }
            // It has the JVM patch its caller, and meanwhile keeps the stack pointer in that register.
            (StubKind::Adapter, false, _) if !ARM64 => {
                let layout = Layout { frame: (sender_sp, 8), ..Layout::ENTRY };
                self.fits(frame, &layout, Callee::Method)
                    .then_some(layout)
                    .ok_or(CutReason::Runtime)
            }
            (StubKind::Upcall, false, _) => Ok(BY_FRAME_POINTER),
            // Once the compiled frame has gone, the frames above are still being filled in.
            (StubKind::Deoptimizing, false, Some(whole)) => {
                let is_compiled = |ip| !self.jvm.vm.interpreter.code.contains(&ip);
                let is_early = frame.by_layout(&whole).is_ok_and(|caller| is_compiled(caller.ip));
                (is_early && self.fits(frame, &whole, Callee::Method))
                    .then_some(whole)
                    .ok_or(CutReason::Runtime)
            }
            (StubKind::Deoptimizing, ..) => Err(CutReason::Runtime),
            (_, false, Some(whole)) if self.confirm(frame, whole, Callee::Stub).is_ok() => {
                Ok(whole)
            }
            _ if self.has_frame_pointer(frame) => Ok(BY_FRAME_POINTER),
            _ => {
                let found = self.instructions.search(blob, frame, &mut self.jvm.memory).flatten();
                let layout = found.ok_or(CutReason::Runtime)?;
                // The JVM calls some stubs itself, and the walker checks a native caller.
                let is_native =
                    frame.by_layout(&layout).is_ok_and(|it| !self.jvm.vm.is_code(it.ip));
                (is_native || self.fits(frame, &layout, Callee::Stub))
                    .then_some(layout)
                    .ok_or(CutReason::Runtime)
            }
        }
    }

    /// Most stubs set a frame pointer up. Until then, and afterwards, it is some caller's.
    fn has_frame_pointer(&mut self, frame: &Frame) -> bool {
        let Ok(caller) = frame.by_layout(&BY_FRAME_POINTER) else { return false };
        frame.get(Register::LR).is_none_or(|lr| lr == caller.ip)
            && frame.get(Register::FP).is_some_and(|fp| self.skips_nothing(frame, fp, |_| false))
            && self.fits(frame, &BY_FRAME_POINTER, Callee::Stub)
    }

    /// Finds the caller of code that has no frame, but may be moving the arguments and the return
    /// address. The caller's stack pointer is one of `pointers`.
    pub(super) fn out_of_transit(
        &mut self,
        frame: &Frame,
        pointers: &[(Register, i32)],
    ) -> Result<Layout, CutReason> {
        for &(return_address, fp) in RETURN_ADDRESSES {
            for &sp in pointers {
                let layout = Layout { frame: sp, return_address, fp, ..BY_FRAME_POINTER };
                let Ok(caller) = frame.by_layout(&layout) else { continue };
                if self.is_next(&caller) && self.fits(frame, &layout, Callee::Method) {
                    return Ok(layout);
                }
            }
        }
        Err(CutReason::Runtime)
    }

    /// A caller that is found by its frame pointer may have compiled frames below it.
    fn is_next(&self, caller: &Frame) -> bool {
        let vm = self.jvm.vm;
        if caller.ip == vm.call_stub_return {
            let fp = caller.get(Register::FP);
            return fp.is_some_and(|fp| self.skips_nothing(caller, fp, |_| false));
        }
        match vm.interpreter.code.contains(&caller.ip) {
            true => self.has_no_callee(caller),
            false => vm.is_code(caller.ip),
        }
    }
}
