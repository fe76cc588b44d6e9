//! Unwinds a copy of a thread's stack.
//!
//! `cfi` and `go` translate a binary's unwind tables into one form of [`Rule`], and `infer` works a
//! rule out from the instructions where there is no table. `frame` applies a rule to get a caller's
//! registers. [`walk`] repeats that, and stops where the next frame would be a guess. The walker asks
//! a [`Program`] for the rules, so it knows nothing of files, tables or processes.

pub(crate) mod cfi;
mod frame;
pub(crate) mod go;
pub(crate) mod infer;
pub(crate) mod registers;
pub(crate) mod rule;
mod stack;
mod walk;

pub(crate) use frame::ADDRESS_BITS;
pub use frame::Frame;
pub use registers::Register;
pub use rule::{Layout, Rule, Saved};
pub use stack::UserStack;
pub use walk::{Program, Unwound, Walked, walk};
