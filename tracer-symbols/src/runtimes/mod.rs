//! Unwinds and names the frames of interpreters and JITs.
//!
//! Each runtime is a folder behind one `interface`. A [`Family`] recognises a binary and examines it
//! once, which gives a [`Build`]. That gives a [`Runtime`] for each process, which supplies the
//! unwind rules of its generated code, and then puts its own frames in their place among the native
//! ones. A version whose layout is not known is refused with the reason, and is never guessed.
//!
//! A process is only ever read, through [`Memory`], and all that is read is untrusted. Nothing here
//! knows how files are found, how memory is read, or how records are captured.

mod binary;
mod cpython;
mod file_names;
mod hotspot;
mod interface;
mod memory;
mod v8;

pub(crate) use binary::Binary;
pub(crate) use interface::{Build, Family, Runtime};
pub use interface::{NativeFrame, Place, RuntimeFrame, Shown};
pub(crate) use memory::{Direct, Job, Memory, Times};

const FAMILIES: &[Family] = &[cpython::FAMILY, hotspot::FAMILY, v8::FAMILY];

/// Returns whether a binary's path suggests that it holds a runtime.
pub fn is_named(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    FAMILIES.iter().any(|family| (family.is_named)(name))
}

/// Returns the functions by which a runtime is recognised under any file name.
pub(crate) fn markers() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().map(|family| family.marker)
}

/// Returns the runtime that the binary holds, or why that gets only native frames.
pub(crate) fn examine(binary: &Binary) -> Option<Result<std::sync::Arc<dyn Build>, String>> {
    FAMILIES
        .iter()
        .find_map(|family| binary.symbol(family.marker).map(|_| (family.examine)(binary)))
}
