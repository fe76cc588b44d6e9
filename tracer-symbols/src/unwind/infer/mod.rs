//! Works out a frame's layout from the instructions, for code that no unwind table covers: musl,
//! hand-written assembly and generated code.
//!
//! `x86` and `arm64` reduce each instruction to a `step`: where control goes, and what happens to
//! the registers and the stack. `state` runs steps on unknown values. `search` follows them from an
//! address to the function's return, or from its entry to the address. Nothing is guessed from what
//! lies on the stack, and the walker checks that the result leads to just after a call. Nothing here
//! knows where the bytes come from.

mod arm64;
mod code;
mod instruction_set;
mod search;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod x86;

pub(crate) use code::MachineCode;
pub(crate) use instruction_set::{CALL_BYTES, InstructionSet};
pub(crate) use search::{rule, to_return};
pub(crate) use step::Flow;
