//! Finds out what a frame in the code cache is, and where its caller is.
//!
//! A frame that has made a call is whole: an `interpreted` one has a frame pointer, and a `compiled`
//! one a fixed size. An interrupted frame may be half built or half gone, and `stubs` follow no one
//! rule. For those the layouts that are possible are tried in turn, and `callers` accepts one only if
//! it leads to a frame that can have made the call.

mod callers;
mod compiled;
mod interpreted;
mod stubs;

use std::sync::Arc;

use tracer_format::schema::{CutReason, Name};

use super::blobs::{Blob, Content};
use super::inlined::{Loops, Position};
use super::jvm::{Jvm, Slots};
use super::machine::Instructions;
use crate::unwind::{Frame, Layout};

/// What a frame has turned out to be.
pub(super) enum Activation {
    Interpreted(Slots, Bytecode),
    Compiled(Arc<Blob>, Position),
    Stub(Name),
    /// The stub by which the JVM calls Java, or a frame beyond the copy of the stack.
    Hidden,
    Unknown,
}

/// Where an interpreted frame has the address of its current bytecode.
#[derive(Clone, Copy)]
pub(super) enum Bytecode {
    /// The frame has made a call, and saved the address first.
    Saved,
    /// The frame was interrupted with this in the register that usually holds the address.
    InRegister(Option<u64>),
}

/// A frame, and the way to its caller.
pub(super) type Step = (Activation, Result<Layout, CutReason>);

const LOST: Step = (Activation::Unknown, Err(CutReason::Runtime));

pub(super) struct Unwinder<'a> {
    pub jvm: Jvm<'a>,
    pub instructions: &'a mut Instructions,
    pub loops: &'a mut Loops,
}

impl Unwinder<'_> {
    pub(super) fn step(&mut self, frame: &Frame) -> Step {
        let vm = self.jvm.vm;
        if vm.interpreter.code.contains(&frame.ip) {
            return self.in_interpreter(frame);
        }
        if frame.ip == vm.call_stub_return {
            return (Activation::Hidden, Ok(stubs::BY_FRAME_POINTER));
        }
        let Some(blob) = self.jvm.blob(frame.site().0) else { return LOST };
        match &blob.content {
            Content::Method(nmethod) => self.in_compiled(frame, &blob, nmethod),
            Content::Stub(kind, name) => {
                (Activation::Stub(name.clone()), self.out_of_stub(frame, &blob, *kind))
            }
        }
    }
}
