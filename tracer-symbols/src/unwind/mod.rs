//! Unwinds a copy of a thread's stack.
//!
//! `cfi` and `go` translate a binary's unwind tables into one form of [`Rule`]. [`walk`] applies a
//! rule to each frame to get its caller's, and stops where the next frame would be a guess. The
//! walker asks a [`Program`] for the rules, so it knows nothing of files, tables or processes.

pub(crate) mod cfi;
pub(crate) mod go;
pub(crate) mod rule;
mod walk;

pub use rule::{Layout, Register, Rule, Saved};
pub use walk::{Program, UserStack, walk};
