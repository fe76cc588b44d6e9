//! Checks that a layout leads to a frame that can have made the call.

use tracer_format::schema::CutReason;

use super::Unwinder;
use crate::runtimes::hotspot::blobs::{Blob, Content, Nmethod, StubKind};
use crate::runtimes::hotspot::jvm::Slots;
use crate::unwind::{Frame, Layout, Register};

/// Frames keep the stack pointer a multiple of this whenever they make a call.
const ALIGNMENT: u64 = 16;
/// A layout that is only possible must lead to this many callers in a row.
const CHECKED_CALLERS: usize = 3;
/// No more than this many bytes are searched for return addresses.
const MAX_SEARCHED_BYTES: u64 = 16 << 10;

/// The kind of frame whose caller is sought.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Callee {
    /// Only Java code and the JVM's entry stubs call a method, and the JVM records each such call.
    Method,
    /// Any generated code can call a stub.
    Stub,
}

/// Returns the layout of a blob's frame once it is built.
pub(super) fn whole_frame(blob: &Blob) -> Option<Layout> {
    (blob.frame_size > 0).then(|| Layout::ending_at(Register::SP, blob.frame_size))
}

/// Returns the address after a compiled frame's call. Deoptimisation replaces that on the stack.
pub(super) fn return_address(frame: &Frame, nmethod: &Nmethod) -> Option<u64> {
    if !nmethod.deopt_handlers.contains(&frame.ip) {
        return Some(frame.ip);
    }
    frame.stack.word(frame.get(Register::SP)?.wrapping_add(nmethod.original_pc))
}

impl Unwinder<'_> {
    /// Accepts the layout of a frame that is known to be whole.
    pub(super) fn confirm(
        &mut self,
        frame: &Frame,
        layout: Layout,
        callee: Callee,
    ) -> Result<Layout, CutReason> {
        let caller = frame.by_layout(&layout).map_err(|reason| match reason {
            CutReason::TooDeep | CutReason::NotCopied => reason,
            _ => CutReason::Runtime,
        })?;
        self.can_call(&caller, callee).then_some(layout).ok_or(CutReason::Runtime)
    }

    /// Accepts a layout that is only one of several possible. A frame can hold stale return addresses,
    /// so the caller must be sound in itself too.
    pub(super) fn fits(&mut self, frame: &Frame, layout: &Layout, callee: Callee) -> bool {
        frame.by_layout(layout).is_ok_and(|it| self.can_call(&it, callee) && self.is_sound(it))
    }

    fn can_call(&mut self, caller: &Frame, callee: Callee) -> bool {
        let vm = self.jvm.vm;
        if caller.ip == vm.call_stub_return || vm.interpreter.code.contains(&caller.ip) {
            let pointers = caller.get(Register::FP).zip(caller.get(Register::SP));
            return pointers.is_some_and(|(fp, sp)| fp > sp && fp % 8 == 0);
        }
        let Some(blob) = self.jvm.blob(caller.site().0) else { return false };
        let calls_methods = match &blob.content {
            Content::Method(nmethod) => {
                let pc = return_address(caller, nmethod);
                if pc.is_some_and(|pc| nmethod.scopes.at(blob.offset(pc)).is_some()) {
                    return true;
                }
                nmethod.is_wrapper
            }
            Content::Stub(kind, _) => *kind == StubKind::Upcall,
        };
        // A virtual thread's frame that returns to the barrier has its callers on the heap, so it fails.
        (calls_methods || callee == Callee::Stub)
            && self.instructions.follows_call(&blob, caller.ip, &mut self.jvm.memory) != Some(false)
    }

    fn is_sound(&mut self, mut caller: Frame) -> bool {
        let vm = self.jvm.vm;
        for checked in 1..=CHECKED_CALLERS {
            if vm.interpreter.code.contains(&caller.ip) {
                let slots = caller.get(Register::FP).and_then(|fp| Slots::of(vm, fp, caller.stack));
                return slots.is_some_and(|slots| self.jvm.interpreted(slots).is_some());
            }
            let blob = self.jvm.blob(caller.site().0).filter(|blob| blob.nmethod().is_some());
            let Some(layout) = blob.and_then(|blob| whole_frame(&blob)) else { return true };
            if caller.get(Register::SP).is_none_or(|sp| sp % ALIGNMENT != 0) {
                return false;
            }
            caller = match caller.by_layout(&layout) {
                Ok(next) if self.can_call(&next, Callee::Method) => next,
                Ok(next) => return self.is_return_barrier(next.ip),
                Err(reason) => return checked > 1 && reason == CutReason::TooDeep,
            };
        }
        true
    }

    fn is_return_barrier(&mut self, address: u64) -> bool {
        let blob = self.jvm.blob(address);
        blob.is_some_and(|blob| matches!(blob.content, Content::Stub(StubKind::Continuation, _)))
    }

    /// Returns whether the stack has no address of generated code from the frame's stack pointer up to
    /// `end`, but those that `is_expected` accepts. Any other could be of a frame that would be skipped.
    pub(super) fn skips_nothing(
        &self,
        frame: &Frame,
        end: u64,
        is_expected: impl Fn(u64) -> bool,
    ) -> bool {
        let is_harmless = |word| !self.jvm.vm.is_code(word) || is_expected(word);
        frame.get(Register::SP).is_some_and(|sp| {
            end.saturating_sub(sp) <= MAX_SEARCHED_BYTES
                && (sp..end).step_by(8).all(|at| frame.stack.word(at).is_some_and(is_harmless))
        })
    }
}
