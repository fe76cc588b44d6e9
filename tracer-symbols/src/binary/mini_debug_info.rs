//! Unpacks MiniDebugInfo: an ELF file of symbols, compressed into a stripped binary's
//! `.gnu_debugdata` section.

use std::fs::File;
use std::io::{self, Read};

use lzma_rust2::XzReader;
use rustix::fs::MemfdFlags;

use super::elf::{self, Elf};

const MAX_EMBEDDED: u64 = 64 << 20;
/// `xz -9` needs 65 MiB.
const MAX_XZ_MEMORY_KIB: u32 = 80 << 10;

/// Returns the embedded file, in memory.
pub(crate) fn unpack(file: &File, elf: &Elf) -> Option<File> {
    let section = elf.sections_named(file, |name| name == b".gnu_debugdata").pop()?;
    let packed = elf::read_at(file, section.offset, section.size.min(MAX_EMBEDDED))?;
    let reader = XzReader::new_mem_limit(packed.as_slice(), false, MAX_XZ_MEMORY_KIB);
    let mut unpacked = File::from(rustix::fs::memfd_create("symbols", MemfdFlags::CLOEXEC).ok()?);
    io::copy(&mut reader.take(MAX_EMBEDDED), &mut unpacked).ok()?;
    Some(unpacked)
}
