//! Decodes machine code.
//!
//! `x86` and `arm64` each take bytes and return the same kind of `instruction`, which says where
//! control goes next and whether the kernel can probe it. Nothing here knows of files or symbols.

pub(super) mod arm64;
pub(super) mod instruction;
pub(super) mod x86;
