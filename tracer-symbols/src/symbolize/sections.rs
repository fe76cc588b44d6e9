//! Reads the DWARF sections of an ELF file.

use std::convert::Infallible;
use std::fs::File;

use gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};

use crate::binary::compressed;
use crate::binary::elf::Elf;

const MAX_SECTION_BYTES: u64 = 4 << 30;

pub(super) type Slice<'a> = EndianSlice<'a, LittleEndian>;
pub(super) type Sections = DwarfSections<Vec<u8>>;

pub(super) fn slice(bytes: &[u8]) -> Slice<'_> {
    EndianSlice::new(bytes, LittleEndian)
}

/// Reads the sections that lines and inlined calls need, by the names that `name_of` gives them.
pub(super) fn read(file: &File, name_of: impl Fn(SectionId) -> Option<&'static str>) -> Sections {
    let elf = Elf::read(file);
    let load = |id| {
        let unused = matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists);
        let wanted = elf.as_ref().zip(name_of(id)).filter(|_| !unused);
        Ok::<_, Infallible>(wanted.map_or(Vec::new(), |(elf, name)| named(file, elf, name)))
    };
    let Ok(sections) = DwarfSections::load(load);
    sections
}

/// Returns the contents of a section, or nothing if it is missing or damaged. Several of one name are
/// joined, since GCC gives each type unit of a `.dwo` file a section of its own.
pub(super) fn named(file: &File, elf: &Elf, name: &str) -> Vec<u8> {
    let sections = elf.sections_named(file, |other| other == name.as_bytes());
    // Sections that overlap could claim the same bytes any number of times.
    let size = sections.iter().map(|section| section.size).fold(0, u64::saturating_add);
    if size > file.metadata().map_or(0, |it| it.len()) {
        return Vec::new();
    }
    let mut room = MAX_SECTION_BYTES;
    let parts = sections.into_iter().map_while(|section| {
        let bytes = compressed::contents(file, elf, section, room)?;
        room = room.saturating_sub(bytes.len() as u64);
        Some(bytes)
    });
    let join = |mut joined: Vec<u8>, part| {
        joined.extend(part);
        joined
    };
    parts.reduce(join).unwrap_or_default()
}
