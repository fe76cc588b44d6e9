//! Reads the parts of an ELF file, each within a limit, whatever sizes its headers claim.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, LittleEndian, Pod, elf, pod};

use crate::address::{Address, FileOffset};
use tracer_format::text;

const MAX_SYMBOLS: u64 = 8 << 20;
const MAX_NAME: usize = 16 << 10;
const MAX_NOTES: u64 = 64 << 10;
const MAX_BUILD_ID: usize = 64;
const MAX_SECTION_NAMES: u64 = 1 << 20;

type Header32 = elf::FileHeader32<Endianness>;
type Header64 = elf::FileHeader64<Endianness>;

/// The headers of a little-endian ELF file. Addresses are the linker's, before any relocation.
pub(crate) struct Elf {
    pub machine: u16,
    pub is_64: bool,
    pub entry: u64,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    section_names: usize,
    /// The file offset at which the section headers end, whether or not they could be read.
    headers_end: u64,
}

pub(crate) struct Segment {
    pub kind: u32,
    pub executable: bool,
    pub writable: bool,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    align: u64,
}

pub(crate) struct Section {
    pub kind: u32,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub compressed: bool,
    executable: bool,
    name: u32,
    link: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Symbol {
    pub address: u64,
    /// The file offset at which the symbol's name starts.
    pub name: u64,
    pub size: u32,
    pub kind: u8,
    pub local: bool,
    pub defined: bool,
}

impl Symbol {
    pub(crate) fn extent(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size.into())
    }

    /// Returns whether the symbol names code in this file. An untyped symbol counts if it has a
    /// size, since assemblers leave the type out unless they are told.
    pub(crate) fn is_code(&self) -> bool {
        let untyped = self.kind == elf::STT_NOTYPE && self.size > 0;
        self.defined && (untyped || matches!(self.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC))
    }
}

impl Elf {
    pub(crate) fn read(file: &File) -> Option<Self> {
        Self::read_as::<Header64>(file).or_else(|| Self::read_as::<Header32>(file))
    }

    fn read_as<H: FileHeader<Endian = Endianness>>(file: &File) -> Option<Self> {
        let bytes = read_at(file, 0, size_of::<H>() as u64)?;
        let header = H::parse(&*bytes).ok().filter(|header| header.is_little_endian())?;
        let e = Endianness::Little;
        let segment = |segment: &H::ProgramHeader| Segment {
            kind: segment.p_type(e),
            executable: segment.p_flags(e) & elf::PF_X != 0,
            writable: segment.p_flags(e) & elf::PF_W != 0,
            address: segment.p_vaddr(e).into(),
            offset: segment.p_offset(e).into(),
            size: segment.p_filesz(e).into(),
            align: segment.p_align(e).into(),
        };
        let section = |section: &H::SectionHeader| Section {
            kind: section.sh_type(e),
            address: section.sh_addr(e).into(),
            offset: section.sh_offset(e).into(),
            size: section.sh_size(e).into(),
            compressed: section.sh_flags(e).into() & u64::from(elf::SHF_COMPRESSED) != 0,
            executable: section.sh_flags(e).into() & u64::from(elf::SHF_EXECINSTR) != 0,
            name: section.sh_name(e),
            link: section.sh_link(e),
        };
        Some(Self {
            machine: header.e_machine(e),
            is_64: header.is_class_64(),
            entry: header.e_entry(e).into(),
            segments: read_array(
                file,
                header.e_phoff(e).into(),
                header.e_phnum(e).into(),
                segment,
            )?,
            // A program can run without section headers, so they may be missing or wrong.
            sections: read_array(file, header.e_shoff(e).into(), header.e_shnum(e).into(), section)
                .unwrap_or_default(),
            section_names: header.e_shstrndx(e).into(),
            headers_end: (u64::from(header.e_shnum(e)) * size_of::<H::SectionHeader>() as u64)
                .saturating_add(header.e_shoff(e).into()),
        })
    }

    /// Returns the GNU build id, or else Go's own, which is all that Go writes before 1.24.
    pub(crate) fn build_id(&self, file: &File) -> Option<Vec<u8>> {
        let is_sized = |id: &[u8]| (1..=MAX_BUILD_ID).contains(&id.len());
        self.note(file, elf::ELF_NOTE_GNU, elf::NT_GNU_BUILD_ID, is_sized)
            .or_else(|| self.note(file, elf::ELF_NOTE_GO, elf::NT_GO_BUILD_ID, is_go_build_id))
    }

    /// Finds a note's contents. Sections are read too, since Go's linker leaves the GNU build id out
    /// of the note segment, and a file that `dwz` shares between debug files has no segments.
    fn note(
        &self,
        file: &File,
        owner: &[u8],
        kind: u32,
        is_valid: impl Fn(&[u8]) -> bool,
    ) -> Option<Vec<u8>> {
        let segments = self.segments.iter().filter(|segment| segment.kind == elf::PT_NOTE);
        let sections = self.sections.iter().filter(|section| section.kind == elf::SHT_NOTE);
        let segments = segments.map(|segment| (segment.offset, segment.size, segment.align));
        let notes = segments.chain(sections.map(|section| (section.offset, section.size, 4)));
        notes.take(16).find_map(|(offset, size, align)| {
            let bytes = read_at(file, offset, size.min(MAX_NOTES))?;
            // Notes have the same layout in 32-bit and 64-bit files.
            let mut notes =
                NoteIterator::<Header64>::new(Endianness::Little, align, &bytes).ok()?;
            while let Some(note) = notes.next().ok()? {
                if note.name() == owner
                    && note.n_type(Endianness::Little) == kind
                    && is_valid(note.desc())
                {
                    return Some(note.desc().to_vec());
                }
            }
            None
        })
    }

    pub(crate) fn address_size(&self) -> u8 {
        if self.is_64 { 8 } else { 4 }
    }

    /// Returns the addresses of the code. A segment can hold data too, so sections are preferred.
    pub(crate) fn code_ranges(&self) -> Vec<Range<u64>> {
        let sections = self.sections.iter().filter(|section| section.executable);
        let mut sections =
            Vec::from_iter(sections.map(|it| it.address..it.address.saturating_add(it.size)));
        if self.sections.is_empty() {
            let segments = self.loaded().filter(|segment| segment.executable);
            sections.extend(segments.map(|it| it.address..it.address.saturating_add(it.size)));
        }
        sections
    }

    fn loaded(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// Returns the address of the code at `offset`. The segment must be looked up, since lld puts
    /// each one at a different distance from its offset.
    pub(crate) fn code_address(&self, offset: FileOffset) -> Option<u64> {
        self.loaded().filter(|segment| segment.executable).find_map(|segment| {
            segment
                .address
                .checked_add(offset.0.checked_sub(segment.offset).filter(|&at| at < segment.size)?)
        })
    }

    /// Returns what a process adds to the linker's addresses, given an executable mapping of the file
    /// that has `offset` at `start`. A mapping begins at a page, which may be before its segment.
    pub(crate) fn load_bias(&self, start: Address, offset: FileOffset) -> Option<u64> {
        let mut code = self.loaded().filter(|segment| segment.executable);
        let segment =
            code.find(|segment| offset.0 < segment.offset.saturating_add(segment.size))?;
        Some(
            start
                .0
                .wrapping_sub(offset.0)
                .wrapping_add(segment.offset)
                .wrapping_sub(segment.address),
        )
    }

    /// Returns the file offset of a range of addresses, and the segment that holds all of it.
    pub(crate) fn locate(&self, range: &Range<u64>) -> Option<(FileOffset, &Segment)> {
        self.loaded().find_map(|segment| {
            let offset = segment.offset.checked_add(range.start.checked_sub(segment.address)?)?;
            (range.end.checked_sub(segment.address)? <= segment.size)
                .then_some((FileOffset(offset), segment))
        })
    }

    /// Returns the sections whose names `wanted` accepts.
    pub(crate) fn sections_named(
        &self,
        file: &File,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> Vec<&Section> {
        let names = self.sections.get(self.section_names);
        let names =
            names.and_then(|names| read_at(file, names.offset, names.size.min(MAX_SECTION_NAMES)));
        let names = names.unwrap_or_default();
        let name = |section: &Section| {
            let rest = names.get(section.name as usize..)?;
            Some(text::until_nul(rest.get(..64).unwrap_or(rest)))
        };
        self.sections.iter().filter(|section| name(section).is_some_and(&wanted)).collect()
    }

    /// Returns whether a file of `length` bytes holds everything that the headers describe.
    pub(crate) fn fits_in(&self, length: u64) -> bool {
        let fits = |offset: u64, size: u64| size == 0 || offset.saturating_add(size) <= length;
        let mut stored = self.sections.iter().filter(|section| section.kind != elf::SHT_NOBITS);
        // A debug file may keep the binary's program headers, so they count only without sections.
        self.headers_end <= length
            && match self.sections.is_empty() {
                true => self.segments.iter().all(|segment| fits(segment.offset, segment.size)),
                false => stored.all(|section| fits(section.offset, section.size)),
            }
    }

    /// Reads the `N` bytes that the loader would put at `address`.
    pub(crate) fn read_loaded<const N: usize>(&self, file: &File, address: u64) -> Option<[u8; N]> {
        let (offset, _) = self.locate(&(address..address.checked_add(N as u64)?))?;
        read_at(file, offset.0, N as u64)?.try_into().ok()
    }

    pub(crate) fn is_stripped(&self) -> bool {
        !self.sections.iter().any(|section| section.kind == elf::SHT_SYMTAB)
    }

    /// Returns false for a debug file, which has no code and whose segments are not where the
    /// binary has them.
    pub(crate) fn has_code(&self, file: &File) -> bool {
        let text = self.sections_named(file, |name| name == b".text");
        text.iter().all(|text| text.kind != elf::SHT_NOBITS)
    }

    /// Returns `.dynsym` and `.symtab`, each with its string table.
    pub(crate) fn symbol_tables(&self) -> impl Iterator<Item = (&Section, &Section)> {
        [elf::SHT_DYNSYM, elf::SHT_SYMTAB].into_iter().filter_map(|kind| {
            let table = self.sections.iter().find(|section| section.kind == kind)?;
            Some((table, self.sections.get(table.link as usize)?))
        })
    }

    /// Calls `visit` for each symbol of both tables, as far as each table can be read.
    pub(crate) fn symbols(&self, file: &File, mut visit: impl FnMut(Symbol)) {
        for (table, names) in self.symbol_tables() {
            self.symbols_of(file, table, names, &mut visit);
        }
    }

    /// Calls `visit` for each symbol of one of [`Self::symbol_tables`].
    pub(crate) fn symbols_of(
        &self,
        file: &File,
        table: &Section,
        names: &Section,
        visit: &mut impl FnMut(Symbol),
    ) {
        if self.is_64 {
            visit_table::<elf::Sym64<LittleEndian>>(file, table, names, visit);
        } else {
            visit_table::<elf::Sym32<LittleEndian>>(file, table, names, visit);
        }
    }
}

/// Returns whether `id` is four hashes, as `go build` writes them. Other builds put a constant there,
/// such as Bazel's `redacted`, which identifies nothing.
pub(crate) fn is_go_build_id(id: &[u8]) -> bool {
    id.split(|&byte| byte == b'/').map(<[u8]>::len).eq([20; 4])
}

fn visit_table<S: Sym<Endian = LittleEndian>>(
    file: &File,
    table: &Section,
    names: &Section,
    visit: &mut impl FnMut(Symbol),
) {
    const CHUNK: u64 = 4096;
    let size = size_of::<S>() as u64;
    let count = (table.size / size).min(MAX_SYMBOLS);
    let convert = |symbol: &S| {
        let name = u64::from(symbol.st_name(LittleEndian));
        (name != 0 && name < names.size).then_some(Symbol {
            address: symbol.st_value(LittleEndian).into(),
            name: names.offset.checked_add(name)?,
            size: u32::try_from(symbol.st_size(LittleEndian).into()).ok()?,
            kind: symbol.st_type(),
            local: symbol.is_local(),
            defined: !matches!(symbol.st_shndx(LittleEndian), elf::SHN_UNDEF | elf::SHN_ABS),
        })
    };
    for first in (0..count).step_by(CHUNK as usize) {
        let offset = table.offset.saturating_add(first * size);
        let Some(chunk) = read_array(file, offset, CHUNK.min(count - first), convert) else {
            return;
        };
        chunk.into_iter().flatten().for_each(&mut *visit);
    }
}

/// Reads a symbol's name from the file. Most names are short, so a small read is tried first.
pub(crate) fn name(file: &File, symbol: &Symbol) -> Option<Vec<u8>> {
    [256, MAX_NAME].into_iter().find_map(|size| {
        let mut bytes = vec![0; size];
        let read = file.read_at(&mut bytes, symbol.name).ok()?;
        unversioned(bytes.get(..read)?).map(<[u8]>::to_vec)
    })
}

/// Returns the name at the start of `strings`, without a version such as `@@GLIBC_2.14`.
pub(crate) fn unversioned(strings: &[u8]) -> Option<&[u8]> {
    let end = strings.iter().take(MAX_NAME).position(|&byte| byte == 0 || byte == b'@')?;
    strings.get(..end).filter(|name| !name.is_empty())
}

/// Reads exactly `size` bytes. The caller must bound `size`, since that much is allocated.
pub(crate) fn read_at(file: &File, offset: u64, size: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(size).ok()?];
    file.read_exact_at(&mut bytes, offset).ok()?;
    Some(bytes)
}

/// Reads `count` structures and converts each. The caller must bound `count`.
pub(crate) fn read_array<P: Pod, T>(
    file: &File,
    offset: u64,
    count: u64,
    convert: impl Fn(&P) -> T,
) -> Option<Vec<T>> {
    let bytes = read_at(file, offset, count.checked_mul(size_of::<P>() as u64)?)?;
    Some(pod::slice_from_all_bytes(&bytes).ok()?.iter().map(convert).collect())
}
