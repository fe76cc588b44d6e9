//! Unwinds the frame of a compiled method.

use std::sync::Arc;

use tracer_format::schema::CutReason;

use super::callers::{Callee, return_address, whole_frame};
use super::stubs::UNMOVED;
use super::{Activation, LOST, Step, Unwinder};
use crate::runtimes::hotspot::blobs::{Blob, Nmethod};
use crate::runtimes::hotspot::inlined::Position;
use crate::runtimes::hotspot::names;
use crate::unwind::{Frame, Layout, Register, Saved};

impl Unwinder<'_> {
    pub(super) fn in_compiled(
        &mut self,
        frame: &Frame,
        blob: &Arc<Blob>,
        nmethod: &Nmethod,
    ) -> Step {
        if frame.interrupted && !nmethod.is_wrapper && frame.ip >= nmethod.stubs {
            let layout = self.out_of_transit(frame, &UNMOVED[..1]);
            return (Activation::Stub(names::of_stub("call stub")), layout);
        }
        let Some(pc) = return_address(frame, nmethod) else { return LOST };
        let recorded = nmethod.scopes.at(blob.offset(pc));
        let layout = match (frame.interrupted, recorded, whole_frame(blob)) {
            (true, _, None) => self.out_of_transit(frame, &UNMOVED),
            (true, _, Some(whole)) => {
                match self.instructions.at_edge(blob, frame.ip, &mut self.jvm.memory) {
                    Some(edge) => self.first_fit(frame, blob, edge.into_iter().chain([whole])),
                    // Only the caller can show that the code had not been replaced.
                    None => match self.only_fit(frame, whole) {
                        None => return LOST,
                        Some(layout) => Ok(layout),
                    },
                }
            }
            (false, Some(_), Some(whole)) => self.confirm(frame, whole, Callee::Method),
            // A call that cannot reach a safepoint is not recorded, and may have saved registers.
            (false, None, Some(whole)) if pc == frame.ip => {
                if self.instructions.follows_call(blob, pc, &mut self.jvm.memory) == Some(false) {
                    return LOST;
                }
                self.first_fit(frame, blob, [whole])
            }
            (false, ..) => return LOST,
        };
        let position = match recorded {
            // In code with all its scopes, a record at the next instruction is of the one before.
            Some(scope) if !(frame.interrupted && self.jvm.vm.has_all_scopes) => {
                Position::Exact(scope)
            }
            _ => self.loops.position(&mut self.jvm, blob, pc),
        };
        (Activation::Compiled(blob.clone(), position), layout)
    }

    /// Returns the first of these layouts that fits, or else one from a search of the instructions.
    fn first_fit(
        &mut self,
        frame: &Frame,
        blob: &Blob,
        layouts: impl IntoIterator<Item = Layout>,
    ) -> Result<Layout, CutReason> {
        // After a call of its own, arm64's link register points into the method itself.
        let is_stale = |layout: &Layout| {
            layout.return_address == Saved::In(Register::LR)
                && frame.get(Register::LR).is_some_and(|lr| blob.code.contains(&lr))
        };
        let mut reason = CutReason::Runtime;
        for layout in layouts.into_iter().filter(|layout| !is_stale(layout)) {
            if self.fits(frame, &layout, Callee::Method) {
                return Ok(layout);
            }
            if let Err(CutReason::TooDeep) = frame.by_layout(&layout) {
                reason = CutReason::TooDeep;
            }
        }
        let found = self.instructions.search(blob, frame, &mut self.jvm.memory).flatten();
        found.filter(|it| !is_stale(it) && self.fits(frame, it, Callee::Method)).ok_or(reason)
    }

    /// Without the instructions, the frame may be at any stage of being built.
    fn only_fit(&mut self, frame: &Frame, whole: Layout) -> Option<Layout> {
        let mut stages = vec![Layout::ENTRY, Layout::ending_at(Register::SP, 16), whole];
        stages.dedup();
        stages.retain(|layout| self.fits(frame, layout, Callee::Method));
        (stages.len() == 1).then(|| stages[0])
    }
}
