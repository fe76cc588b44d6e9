//! Digests what names a file's code, since a build id does not prove that two files agree on that.
//!
//! GNU ld leaves the symbol table out of the build id, so renaming a function keeps the id. A
//! linker can also be told which id to write.

use std::fs::File;

use crate::binary::elf::{self, Elf};

/// This much is read in a few milliseconds, which is paid for each copy of the file.
const MAX_BYTES: u64 = 8 << 20;
const CHUNK: u64 = 64 << 10;

const NAMING: [&[u8]; 6] =
    [b".symtab", b".strtab", b".dynsym", b".dynstr", b".gnu_debuglink", b".gnu_debugdata"];

/// Returns a checksum of the file's layout and symbols, or `None` if those are too large or cannot
/// be read.
pub(crate) fn of_symbols(file: &File) -> Option<u32> {
    let elf = Elf::read(file)?;
    let mut digest = crc32fast::Hasher::new();
    for section in &elf.sections {
        digest.update(bytemuck::bytes_of(&[section.address, section.offset, section.size]));
    }
    let sections = elf.sections_named(file, |name| NAMING.contains(&name));
    if sections.iter().map(|section| section.size).fold(0, u64::saturating_add) > MAX_BYTES {
        return None;
    }
    for section in sections {
        for at in (0..section.size).step_by(CHUNK as usize) {
            let offset = section.offset.checked_add(at)?;
            digest.update(&elf::read_at(file, offset, CHUNK.min(section.size - at))?);
        }
    }
    Some(digest.finalize())
}
