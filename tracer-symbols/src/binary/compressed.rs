//! Reads a section of debug info, which may be compressed.

use std::fs::File;
use std::io::Read;

use object::elf::{ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD, SHT_NOBITS};

use super::elf::{self, Elf, Section};

/// A compressed section may expand to about this many times its size.
const MAX_EXPANSION: u64 = 100;

/// Returns the contents of the section called `name`, if it has at most `max_bytes`.
pub(crate) fn section(file: &File, elf: &Elf, name: &str, max_bytes: u64) -> Option<Vec<u8>> {
    let section = elf.sections_named(file, |other| other == name.as_bytes()).pop()?;
    contents(file, elf, section, max_bytes)
}

/// Does the same for a section that has been found.
pub(crate) fn contents(
    file: &File,
    elf: &Elf,
    section: &Section,
    max_bytes: u64,
) -> Option<Vec<u8>> {
    if section.kind == SHT_NOBITS || section.size > file.metadata().ok()?.len().min(max_bytes) {
        return None;
    }
    let bytes = elf::read_at(file, section.offset, section.size)?;
    if !section.compressed {
        return Some(bytes);
    }
    let packed = bytes.get(if elf.is_64 { 24 } else { 12 }..)?;
    let max_size = max_bytes.min(MAX_EXPANSION * section.size + (1 << 20));
    let decoder: Box<dyn Read> = match u32::from_le_bytes(*bytes.first_chunk()?) {
        ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
        ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::with_buffer(packed).ok()?),
        _ => return None,
    };
    let mut unpacked = Vec::new();
    decoder.take(max_size).read_to_end(&mut unpacked).ok()?;
    Some(unpacked)
}
