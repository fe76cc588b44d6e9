//! Finds the symbols that were stripped from a binary, where gdb would look for them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use lzma_rust2::XzReader;
use rustix::fs::MemfdFlags;

use super::elf::{self, Elf};
use crate::untrusted::Root;
use tracer_format::text;

pub const DIRECTORY: &str = "/usr/lib/debug";
const MAX_EMBEDDED: u64 = 64 << 20;
/// `xz -9` needs 65 MiB.
const MAX_XZ_MEMORY_KIB: u32 = 80 << 10;
const MAX_CHECKSUMMED: u64 = 4 << 30;

/// The debug file of the binary at `path` in `root`, by its build id or its debug link.
pub fn separate(root: &Root, path: &Path, file: &File, elf: &Elf) -> Option<File> {
    let id = elf.build_id(file);
    let by_id = id.as_ref().and_then(|id| by_build_id(root, Path::new(DIRECTORY), id));
    by_id.or_else(|| {
        let (name, checksum) = link(file, elf)?;
        let (name, beside) = (OsStr::from_bytes(&name), path.parent()?);
        let mirrored = Path::new(DIRECTORY).join(beside.strip_prefix("/").ok()?);
        [beside, &beside.join(".debug"), &mirrored].iter().find_map(|directory| {
            let other = root.find(&directory.join(name)).ok()?.open().ok()?;
            let matches = match (&id, Elf::read(&other)?.build_id(&other)) {
                // The link may name the binary itself, which has the right id and no symbols.
                (Some(id), Some(found)) => *id == found && directory.join(name) != path,
                _ => crc(&other) == Some(checksum),
            };
            matches.then_some(other)
        })
    })
}

/// `directory/.build-id/ab/cdef.debug`, if it really has that id.
pub fn by_build_id(root: &Root, directory: &Path, id: &[u8]) -> Option<File> {
    let hex = hex::encode(id);
    let (first, rest) = hex.split_at_checked(2)?;
    let path = directory.join(format!(".build-id/{first}/{rest}.debug"));
    root.find(&path).ok()?.open().ok().filter(|file| has_build_id(file, id))
}

pub fn has_build_id(file: &File, id: &[u8]) -> bool {
    Elf::read(file).and_then(|elf| elf.build_id(file)).is_some_and(|found| found == id)
}

/// MiniDebugInfo: an ELF file of symbols, compressed into a section.
pub fn embedded(file: &File, elf: &Elf) -> Option<File> {
    let section = elf.sections_named(file, |name| name == b".gnu_debugdata").pop()?;
    let packed = elf::read_at(file, section.offset, section.size.min(MAX_EMBEDDED))?;
    let reader = XzReader::new_mem_limit(packed.as_slice(), false, MAX_XZ_MEMORY_KIB);
    let mut unpacked = File::from(rustix::fs::memfd_create("symbols", MemfdFlags::CLOEXEC).ok()?);
    io::copy(&mut reader.take(MAX_EMBEDDED), &mut unpacked).ok()?;
    Some(unpacked)
}

/// A file's name and its CRC-32.
fn link(file: &File, elf: &Elf) -> Option<(Vec<u8>, u32)> {
    let section = elf.sections_named(file, |name| name == b".gnu_debuglink").pop()?;
    let bytes = elf::read_at(file, section.offset, section.size.min(512))?;
    let (name, checksum) = bytes.split_last_chunk()?;
    let name = text::until_nul(name);
    (!name.contains(&b'/')).then(|| (name.to_vec(), u32::from_le_bytes(*checksum)))
}

fn crc(file: &File) -> Option<u32> {
    let size = Some(file.metadata().ok()?.len()).filter(|&size| size <= MAX_CHECKSUMMED)?;
    let (mut hasher, mut buffer, mut at) = (crc32fast::Hasher::new(), vec![0; 64 << 10], 0);
    while at < size {
        let read = file.read_at(&mut buffer, at).ok().filter(|&read| read > 0)?;
        hasher.update(buffer.get(..read)?);
        at += read as u64;
    }
    Some(hasher.finalize())
}
