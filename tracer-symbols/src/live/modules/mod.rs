//! Keeps the binaries that processes have mapped. A module is one content of a file at one path.
//!
//! For each new mapping, `identify` decides which module it is, and `locate` finds the file and
//! proves that it is the mapped one. `cache` holds the open files and their `code_tables` within
//! limits, and `release` closes the files that no process maps. Every access to a file runs on the
//! worker, since it may hang. Nothing here knows which addresses will be looked up, or why.

mod cache;
pub(crate) mod code_tables;
mod identify;
#[allow(unsafe_code)]
mod inode;
mod locate;
mod module;
mod open_binary;
mod release;
mod reread;
#[cfg(test)]
mod tests;
mod uncovered;
mod unmapped;

pub(crate) use cache::Modules;
pub use code_tables::Code;
pub use module::{LiveMapping, ModuleId, ModuleInfo};
