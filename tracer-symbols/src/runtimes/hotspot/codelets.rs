//! The template interpreter, whose code is a row of codelets: one for each bytecode, and a few others.

use std::ops::Range;

use tracer_format::schema::Name;

use super::names;
use super::structs::{Structs, string_at};
use crate::runtimes::Memory;
use crate::unwind::registers::ARM64;

const MAX_CODELETS: usize = 1024;
const MAX_SEARCHED_BYTES: u64 = 1 << 20;

pub(super) struct Interpreter {
    pub code: Range<u64>,
    codelets: Vec<Codelet>,
    /// The return addresses of its calls that wait for a monitor or at a safepoint, in order.
    waits: Vec<(u64, Name)>,
}

struct Codelet {
    code: Range<u64>,
    description: String,
    /// The name of a frame that calls the JVM from here. Only a bytecode has one.
    name: Option<Name>,
}

/// The function that a call leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Callee<'a> {
    Near(u64),
    /// These instructions put its address in a register, and call that.
    Far(&'a [u8]),
}

impl Interpreter {
    pub(super) fn read(structs: &Structs, memory: &mut dyn Memory) -> Option<Self> {
        let field = |names| structs.field(names).ok();
        let queue = memory.get(structs.variable(&["AbstractInterpreter::_code"]).ok()?)?;
        let buffer = field(&["StubQueue::_stub_buffer"])?.get(memory, queue)?;
        let start = field(&["StubQueue::_queue_begin"])?.locate(memory, queue, buffer)?;
        let end = field(&["StubQueue::_queue_end"])?.locate(memory, queue, buffer)?;
        let mut codelets = Vec::new();
        let mut at = start;
        while at < end && codelets.len() < MAX_CODELETS {
            let next = field(&["InterpreterCodelet::_size"])?.locate(memory, at, at)?;
            let description = field(&["InterpreterCodelet::_description"])?.at(at);
            let description = string_at(memory, description)?;
            let bytecode = field(&["InterpreterCodelet::_bytecode"])?.get(memory, at)? as i32;
            let name = (bytecode >= 0).then(|| names::of_stub(&description));
            codelets.push(Codelet { code: at..next, description, name });
            at = (next > at).then_some(next)?;
        }
        let size =
            end.checked_sub(start).filter(|&size| at == end && size <= MAX_SEARCHED_BYTES)?;
        let mut interpreter = Self { code: start..end, codelets, waits: Vec::new() };
        interpreter.waits = interpreter.find_waits(&memory.bytes(start, size as usize)?);
        Some(interpreter)
    }

    /// A synchronized method takes its monitor, and a loop or a return stops at a safepoint, by calling
    /// the same functions as the codelets that do nothing else. So no symbols are needed.
    fn find_waits(&self, bytes: &[u8]) -> Vec<(u64, Name)> {
        let calls = Vec::from_iter((0..=bytes.len()).filter_map(|length| {
            let end = self.code.start + length as u64;
            let callee = last_call(&bytes[..length], end)?;
            let is_own = matches!(callee, Callee::Near(target) if self.code.contains(&target));
            (!is_own).then_some((end, callee))
        }));
        let mut waits = Vec::new();
        for description in ["monitorenter", "safepoint entry points"] {
            let codelet = self.codelets.iter().find(|it| it.description == description);
            let within = |end| codelet.is_some_and(|codelet| codelet.code.contains(end));
            let callees = calls.iter().filter(|(end, _)| within(end)).map(|(_, callee)| *callee);
            let callees = Vec::from_iter(callees.take(64));
            let name = names::of_stub(description);
            let alike = calls.iter().filter(|(_, callee)| callees.contains(callee));
            waits.extend(alike.map(|(end, _)| (*end, name.clone())).take(MAX_CODELETS));
        }
        waits.sort_unstable();
        waits
    }

    fn codelet(&self, address: u64) -> Option<&Codelet> {
        let index = self.codelets.partition_point(|codelet| codelet.code.end <= address);
        self.codelets.get(index).filter(|codelet| codelet.code.contains(&address))
    }

    /// Returns what the interpreter has asked of the JVM in the call that returns to `address`.
    pub(super) fn request(&self, address: u64) -> Option<&Name> {
        match self.waits.binary_search_by_key(&address, |(end, _)| *end) {
            Ok(index) => Some(&self.waits[index].1),
            Err(_) => self.codelet(address)?.name.as_ref(),
        }
    }

    /// Returns whether this is the entry of an intrinsic such as `Math.sin`, which builds no frame.
    pub(super) fn is_frameless(&self, address: u64) -> bool {
        self.codelet(address).is_some_and(|codelet| codelet.description.contains("(kind = java_"))
    }
}

/// Returns the call with which `code` may end, at the address `end`.
fn last_call(code: &[u8], end: u64) -> Option<Callee<'_>> {
    let far = |length| Some(Callee::Far(&code[code.len().checked_sub(length)?..]));
    match *code {
        // Three moves into x8, and `blr x8`.
        [.., 0x00, 0x01, 0x3f, 0xd6] if ARM64 => far(16),
        // `mov r10, ADDRESS` and `call r10`.
        [.., 0x41, 0xff, 0xd2] if !ARM64 => far(13),
        [.., 0xe8, a, b, c, d] if !ARM64 => {
            Some(Callee::Near(end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())))
        }
        _ => None,
    }
}
