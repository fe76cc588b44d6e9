//! Keeps the binaries that processes have mapped. A module is one content of a file at one path.
//!
//! For each new mapping, `identify` decides which module it is, and `locate` finds the file and
//! proves that it is the mapped one. A new program's file is `held` until then. `cache` holds the
//! open files and their `code_tables` within limits, and `release` closes the files that no process
//! maps. `moved` finds the file whose code a process has copied to other memory. Every access to a
//! file runs on another thread, since it may hang. Nothing here knows which addresses will be
//! looked up, or why.

mod cache;
pub(crate) mod code_tables;
mod digest;
mod held;
mod identify;
#[allow(unsafe_code)]
mod inode;
mod locate;
mod module;
mod moved;
mod open_binary;
mod overlay;
mod release;
mod reread;
#[cfg(test)]
mod tests;
mod uncovered;
mod unmapped;

pub(crate) use cache::Modules;
pub use code_tables::Code;
pub use held::HeldPrograms;
pub use module::{LiveMapping, ModuleId, ModuleInfo};
pub use moved::{MovedCode, moved_code};
