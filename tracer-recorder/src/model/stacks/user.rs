//! Unwinds a user stack, and gives each frame that is to be shown its row.

use tracer_format::schema::{CutReason, FrameId, Rows};
use tracer_symbols::Address;
use tracer_symbols::runtimes::{NativeFrame, Place, Shown};
use tracer_symbols::unwind::{self, Frame, Layout, Program, Rule, Unwound, Walked};

use super::frames::Frames;
use super::process::ProcessCode;
use crate::records::UserStack;

/// A frame's place, and its row. Generated code gets a row only if no runtime replaces the frame.
pub type FrameCode = (Place, Option<FrameId>);

pub struct UserWalk<'a> {
    pub process: ProcessCode<'a>,
    pub frames: &'a mut Frames,
    pub rows: &'a mut Rows,
}

impl UserWalk<'_> {
    /// Appends the stack's frames to `ids`, and returns why it is cut.
    pub fn run(
        &mut self,
        stack: &UserStack,
        unwound: &mut Unwound<FrameCode>,
        ids: &mut Vec<FrameId>,
    ) -> Option<CutReason> {
        unwind::walk(stack, self, unwound);
        if !self.process.has_runtime() {
            ids.extend(unwound.frames.iter().filter_map(|frame| self.native(frame)));
            return unwound.cut;
        }
        let native = Vec::from_iter(unwound.frames.iter().map(|&(walked, (place, id))| {
            NativeFrame { walked, place, function: id.map_or("", |id| self.frames.text(id)) }
        }));
        let mut shown = Vec::new();
        let result =
            self.process.host.runtime_frames(self.process.target, stack, &native, &mut shown);
        ids.extend(shown.into_iter().filter_map(|frame| match frame {
            Shown::Native(index) => self.native(unwound.frames.get(index)?),
            Shown::Within(index, function) => {
                let (mapping, _) = self.process.space.find(unwound.frames.get(index)?.0.site)?;
                Some(self.frames.within(mapping, function.into(), self.rows))
            }
            Shown::Runtime(frame) => Some(self.frames.runtime(frame, self.rows)),
        }));
        result.err().or(unwound.cut)
    }

    fn native(&mut self, (walked, (_, id)): &(Walked, FrameCode)) -> Option<FrameId> {
        id.or_else(|| {
            let ProcessCode { host, space, id, target, .. } = &mut self.process;
            // A fork inherits generated code without any record of a mapping, so following starts
            // here too.
            host.follow_jit(*id, target.pid);
            Some(match host.jit_function(*id, walked.site, target.ts) {
                Some(function) => self.frames.generated(function, self.rows),
                None => {
                    self.frames
                        .user(space.find(walked.site)?, !walked.interrupted, *host, self.rows)
                        .id
                }
            })
        })
    }
}

impl Program for UserWalk<'_> {
    type Code = FrameCode;

    fn enter(&mut self, frame: &Frame) -> Option<(Rule, FrameCode)> {
        let (mapping, offset) = self.process.space.find(frame.site())?;
        let is_caller = !frame.interrupted;
        // A library can be loaded from a memfd, where JITs keep their code too.
        let is_file = !mapping.generated
            || self.process.host.code(mapping.module, offset, is_caller).is_some();
        let found = is_file
            .then(|| self.frames.user((mapping, offset), is_caller, self.process.host, self.rows));
        if found.is_some_and(|found| found.is_in_runtime) {
            self.process.attach_runtime(mapping);
        }
        let rule = self.process.rule(frame, mapping, found.and_then(|found| found.rule));
        Some((rule, (self.process.place(mapping), found.map(|found| found.id))))
    }

    fn mapping(&self, address: Address) -> Option<Address> {
        self.process.mapping(address)
    }

    fn is_return_address(&mut self, address: Address) -> Option<bool> {
        self.process.is_return_address(address)
    }

    fn infer(&mut self, frame: &Frame) -> Option<Layout> {
        self.process.infer(frame)
    }

    fn start_stack(&self) -> u64 {
        self.process.target.start_stack
    }
}
