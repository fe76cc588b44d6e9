//! Tells from the words below a frame pointer what kind of frame V8 has there.

use tracer_common::runtimes::v8::is_object;

use super::heap::small_integer;
use super::layout::Layout;
use crate::unwind::{ADDRESS_BITS, Register, UserStack, Walked};

/// How far below the frame pointer each slot is. The last two are the interpreter's.
const CONTEXT_OR_TYPE: u64 = 8;
const CLOSURE: u64 = 16;
const BYTECODE: u64 = 32;
const BYTECODE_OFFSET: u64 = 40;
/// A frame's type is stored doubled, and is less than this.
const MAX_FRAME_TYPES: u64 = 64;
/// Code without a frame pushes fewer words than this.
const MAX_PUSHED_WORDS: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A function's, with this closure.
    Function(u64),
    WebAssembly,
    /// A stub's or a regular expression's, or one that is only half built.
    Machinery,
}

/// Returns `None` if the frame at `fp` is not one that V8's code can be running in.
pub(super) fn kind(stack: &UserStack, fp: u64, in_builtin: bool, layout: &Layout) -> Option<Kind> {
    let is_pushed = |slot: u64| fp.checked_sub(slot).is_some_and(|at| at >= stack.sp());
    if !is_pushed(CONTEXT_OR_TYPE) {
        return is_pushed(0).then_some(Kind::Machinery);
    }
    let first = stack.word(fp - CONTEXT_OR_TYPE)?;
    if is_object(first) {
        return match is_pushed(CLOSURE) {
            true => stack.word(fp - CLOSURE).filter(|&it| is_object(it)).map(Kind::Function),
            false => Some(Kind::Machinery),
        };
    }
    match first.is_multiple_of(2).then_some(first / 2)? {
        0 | MAX_FRAME_TYPES.. => None,
        // Only builtins make these, so other code here was called by native code that keeps no
        // frame pointer.
        number if layout.exit_frames.contains(&number) && !in_builtin => None,
        number if number == layout.wasm_frame => Some(Kind::WebAssembly),
        _ => Some(Kind::Machinery),
    }
}

/// Returns the words that can be the return address of code that runs without a frame of its own,
/// within the frame at `fp`. `floor` is a lower bound on the stack pointer.
pub(super) fn pushed<'a>(
    stack: &'a UserStack,
    walked: &Walked,
    floor: u64,
    fp: u64,
) -> impl Iterator<Item = u64> + use<'a> {
    let has_link_register = cfg!(target_arch = "aarch64") && walked.ip == stack.state.ip;
    let lr = has_link_register.then(|| stack.state.registers[usize::from(Register::LR.0)]);
    let addresses = (floor..fp.saturating_sub(CLOSURE)).step_by(8).take(MAX_PUSHED_WORDS);
    let words = lr.into_iter().chain(addresses.filter_map(|address| stack.word(address)));
    words.map(|word| word & ADDRESS_BITS)
}

/// Returns an interpreted frame's offsets in its bytecode, the better one first. The interpreter
/// keeps the offset in a register, and saves it only before a call.
pub(super) fn bytecode_offsets(
    stack: &UserStack,
    walked: &Walked,
    fp: u64,
    layout: &Layout,
) -> Option<[Option<i32>; 2]> {
    let bytecode = stack.word(fp.checked_sub(BYTECODE)?).filter(|&it| is_object(it))?;
    let saved = small_integer(stack.word(fp.checked_sub(BYTECODE_OFFSET)?)?)?;
    // The offsets count from the tagged pointer.
    let offset = |it: u64| Some(i32::try_from(it).ok()? - layout.bytecode_start as i32 + 1);
    let saved = offset(saved.into()).filter(|&saved| saved >= -1)?;
    let [array, current] = layout.interpreter_registers.map(|it| stack.state.registers.get(it));
    let is_current = walked.ip == stack.state.ip && array == Some(&bytecode);
    Some([current.filter(|_| is_current).and_then(|&it| offset(it)), Some(saved)])
}
