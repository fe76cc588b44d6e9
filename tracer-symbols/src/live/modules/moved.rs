//! Recognizes a file's code in memory that a process has put in its place, as for huge pages.
//!
//! The file's other segments stay mapped beside the copy, and tell which file it would be and where
//! the loader put its code. The bytes there must then be the file's.

use std::fs::File;
use std::ops::Range;

use object::elf::PT_LOAD;

use super::locate;
use crate::address::FileOffset;
use crate::binary::elf::{self, Elf, Segment};
use crate::live::mapping::{MappingProcess, Region};
use crate::live::{clock, maps};
use crate::untrusted::Pid;
use tracer_format::schema::Nanos;

const PIECE: u64 = 4096;
/// Of larger code, this many pieces are compared, at equal distances.
const MAX_PIECES: u64 = 1024;
/// A debugger's breakpoints, or a program that patches itself, may change one byte in this many.
const PATCHED: usize = 64;
/// Each of these bounds the work that a process can cause.
const MAX_FILES: usize = 64;
const MAX_SEGMENTS: usize = 8;

/// Code that is a copy of a file's, at the addresses where the loader had put that.
pub struct MovedCode {
    pub addresses: Range<u64>,
    /// The offset in the file of the first of the addresses.
    pub file_offset: FileOffset,
    /// A mapping of another part of the file, through which it can be opened.
    pub file: Region,
}

/// Returns the moved code that these regions of a process hold now. This can block.
pub fn moved_code(pid: Pid, regions: &[Region]) -> Vec<MovedCode> {
    let files = maps::files(pid);
    let beside = regions.iter().flat_map(|region| {
        let before = files[..files.partition_point(|it| it.region.end() <= region.start.0)].last();
        let after = files.get(files.partition_point(|it| it.region.start.0 < region.end()));
        // A JIT's memory lies between loaded files, which begin at offset 0 and end with their data.
        let before = before.filter(|it| !it.is_writable);
        let after = after.filter(|it| it.region.file_offset.0 > 0 || it.is_writable);
        let is_other = move |it: &&maps::Entry| it.region.identity.inode != region.identity.inode;
        after.into_iter().chain(before).filter(is_other).map(move |it| (region, &it.region))
    });
    let mut found = Vec::<MovedCode>::new();
    for (region, file) in beside.take(MAX_FILES) {
        if !found.iter().any(|it| (region.start.0..region.end()).contains(&it.addresses.start)) {
            found.extend(copies(pid, region, file).unwrap_or_default());
        }
    }
    found
}

/// Returns the copies in `region` of the code of the file that `mapped` is a part of.
fn copies(pid: Pid, region: &Region, mapped: &Region) -> Option<Vec<MovedCode>> {
    let ts = clock::now() as Nanos;
    let mapper = MappingProcess { pid, container_peer: None, container: None, ts };
    let located = locate::locate(mapper, mapped).ok()?;
    let file = &located.binary.file;
    let elf = Elf::read(file)?;
    let loaded = || elf.segments.iter().filter(|it| it.kind == PT_LOAD).take(MAX_SEGMENTS);
    let page = rustix::param::page_size() as u64;
    let offset = mapped.file_offset.0;
    // Two segments can share a page of the file, so a mapping may be of either.
    let holders = loaded().filter(|it| {
        (it.offset / page * page..it.offset.saturating_add(it.size)).contains(&offset)
    });
    let mut biases = holders.map(|it| {
        mapped.start.0.wrapping_sub(it.address.wrapping_add(offset).wrapping_sub(it.offset))
    });
    let copy = |code: &Segment, bias: u64| {
        let start = code.address.wrapping_add(bias);
        let end = start.checked_add(code.size)?;
        let addresses = start.max(region.start.0)..end.min(region.end());
        let file_offset = FileOffset(code.offset.checked_add(addresses.start - start)?);
        let moved = MovedCode { addresses, file_offset, file: mapped.clone() };
        is_copy(pid, &moved, file).then_some(moved)
    };
    biases.find_map(|bias| {
        let code = loaded().filter(|it| it.executable).filter_map(|code| copy(code, bias));
        Some(Vec::from_iter(code)).filter(|copies| !copies.is_empty())
    })
}

fn is_copy(pid: Pid, MovedCode { addresses, file_offset, .. }: &MovedCode, file: &File) -> bool {
    let size = addresses.end.saturating_sub(addresses.start);
    let length = PIECE.min(size);
    let agrees = |at: u64| {
        let mut copied = vec![0; length as usize];
        pid.read_memory(addresses.start + at, &mut copied).ok()?;
        let stored = elf::read_at(file, file_offset.0.checked_add(at)?, length)?;
        let patched = || stored.iter().zip(&copied).filter(|(a, b)| a != b).count();
        Some(stored == copied || patched() <= stored.len() / PATCHED)
    };
    let last = size - length;
    let mut pieces = (0..last).step_by(PIECE.max(size / MAX_PIECES) as usize).chain([last]);
    size > 0 && pieces.all(|at| agrees(at) == Some(true))
}
