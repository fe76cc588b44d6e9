//! Finds the symbols that were stripped from a binary, where gdb would look for them.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::elf::{self, Elf};
use tracer_format::text;

pub(crate) const DIRECTORY: &str = "/usr/lib/debug";
const MAX_CHECKSUMMED: u64 = 4 << 30;

/// Finds the separate debug file of the binary at `path`, by its build id or else by its
/// `.gnu_debuglink`.
/// `open` opens a path within the root that the binary belongs to.
pub(crate) fn find(
    path: &Path,
    file: &File,
    elf: &Elf,
    open: impl Fn(&Path) -> Option<File>,
) -> Option<File> {
    let id = elf.build_id(file);
    let by_id = id.as_ref().and_then(|id| by_build_id(Path::new(DIRECTORY), id, &open));
    by_id.or_else(|| {
        let (name, checksum) = link(file, elf)?;
        let name = OsStr::from_bytes(&name);
        let parent = path.parent()?;
        let mirrored = Path::new(DIRECTORY).join(parent.strip_prefix("/").ok()?);
        [parent, &parent.join(".debug"), &mirrored].iter().find_map(|directory| {
            let other = open(&directory.join(name))?;
            let matches = match (&id, Elf::read(&other)?.build_id(&other)) {
                // The link may name the binary itself, which has the right id and no symbols.
                (Some(id), Some(found)) => *id == found && directory.join(name) != path,
                _ => crc(&other) == Some(checksum),
            };
            matches.then_some(other)
        })
    })
}

/// Opens `directory/.build-id/ab/cdef.debug`, if that file really has the build id `id`.
pub(crate) fn by_build_id(
    directory: &Path,
    id: &[u8],
    open: impl Fn(&Path) -> Option<File>,
) -> Option<File> {
    let hex = hex::encode(id);
    let (first, rest) = hex.split_at_checked(2)?;
    let path = directory.join(format!(".build-id/{first}/{rest}.debug"));
    open(&path).filter(|file| has_build_id(file, id))
}

pub(crate) fn has_build_id(file: &File, id: &[u8]) -> bool {
    Elf::read(file).and_then(|elf| elf.build_id(file)).is_some_and(|found| found == id)
}

/// Returns the file name and the CRC-32 in the binary's `.gnu_debuglink`.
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
