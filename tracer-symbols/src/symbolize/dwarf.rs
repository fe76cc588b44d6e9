//! Reads source lines and inlined calls from DWARF.

use std::convert::Infallible;
use std::fs::File;
use std::io::Read;

use gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};
use object::elf::{ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD, SHT_NOBITS};

use crate::binary::demangle::demangle;
use crate::binary::elf::{self, Elf};
use tracer_format::schema::Name;
use tracer_format::text;

const MAX_SECTION_BYTES: u64 = 4 << 30;
/// A compressed section may expand to about this many times its size.
const MAX_EXPANSION: u64 = 100;
/// The lines of discarded code are taken to lie below this address.
const MAX_DISCARDED_BYTES: u64 = 1 << 20;
const MAX_INLINED: usize = 256;

/// One function at an address, and the place in its source that the address belongs to.
#[derive(Default)]
pub(crate) struct SourceFrame {
    pub function: Option<Name>,
    pub file: Option<Name>,
    pub line: Option<i32>,
}

pub(crate) struct Sections(DwarfSections<Vec<u8>>);

pub(crate) struct Lines<'a> {
    context: addr2line::Context<Slice<'a>>,
    /// Below this address, the lines of code that the linker discarded overlap those of real code.
    discarded_end: u64,
}

type Slice<'a> = EndianSlice<'a, LittleEndian>;

impl Sections {
    /// Reads the DWARF sections. A section that is missing or damaged is taken to be empty.
    pub(crate) fn read(file: &File) -> Self {
        let elf = Elf::read(file);
        let load = |id| {
            let unused = matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists);
            let bytes = elf.as_ref().filter(|_| !unused).and_then(|elf| section(file, elf, id));
            Ok::<_, Infallible>(bytes.unwrap_or_default())
        };
        let Ok(sections) = DwarfSections::load(load);
        Self(sections)
    }

    /// Prepares to look up addresses from `lowest` on. `shared` is the file that `dwz` moved common
    /// parts to.
    pub(crate) fn lines<'a>(&'a self, shared: Option<&'a Self>, lowest: u64) -> Option<Lines<'a>> {
        let shared = shared.map(|shared| &shared.0);
        let dwarf = self.0.borrow_with_sup(shared, |bytes| EndianSlice::new(bytes, LittleEndian));
        let discarded_end = if lowest < MAX_DISCARDED_BYTES { discarded_extent(&dwarf) } else { 0 };
        Some(Lines { context: addr2line::Context::from_dwarf(dwarf).ok()?, discarded_end })
    }
}

/// Returns the end of the lines of discarded code. With `--gc-sections`, GNU ld leaves a discarded
/// function's lines at address 0.
fn discarded_extent(dwarf: &gimli::Dwarf<Slice>) -> u64 {
    let mut units = dwarf.units();
    let mut extent = 0;
    while let Ok(Some(header)) = units.next() {
        let program = dwarf.unit(header).ok().and_then(|unit| unit.line_program);
        let sequences = program.and_then(|program| program.sequences().ok()).map(|(_, all)| all);
        let discarded = sequences.into_iter().flatten().filter(|sequence| sequence.start == 0);
        extent = discarded.map(|sequence| sequence.end).fold(extent, u64::max);
    }
    extent
}

impl Lines<'_> {
    /// Returns the functions at `address`, innermost first. There are none unless all of them can
    /// be read.
    pub(crate) fn at(&self, address: u64) -> Vec<SourceFrame> {
        let read = || {
            // `addr2line` computes this sum without checking for overflow.
            address.checked_add(1)?;
            if address < self.discarded_end {
                return None;
            }
            let mut frames = self.context.find_frames(address).skip_all_loads().ok()?;
            let mut inline_chain = Vec::new();
            while let Some(frame) =
                frames.next().ok().filter(|_| inline_chain.len() < MAX_INLINED)?
            {
                let location = frame.location.as_ref();
                inline_chain.push(SourceFrame {
                    function: frame.function.map(|function| demangle(&function.name).into()),
                    file: location.and_then(|location| location.file).map(Name::from),
                    line: location.and_then(|location| location.line?.try_into().ok()),
                });
            }
            Some(inline_chain)
        };
        read().unwrap_or_default()
    }
}

pub(crate) fn has_debug_info(file: &File) -> bool {
    // A file that `dwz` shares may hold nothing but strings.
    let wanted = |name: &[u8]| matches!(name, b".debug_info" | b".debug_str");
    Elf::read(file).is_some_and(|elf| !elf.sections_named(file, wanted).is_empty())
}

/// Returns the path and the build id of the file that `dwz` moved common parts to.
pub(crate) fn shared_file(file: &File, elf: &Elf) -> Option<(String, Vec<u8>)> {
    let section = elf.sections_named(file, |name| name == b".gnu_debugaltlink").pop()?;
    let bytes = elf::read_at(file, section.offset, section.size.min(4096))?;
    let path = text::until_nul(&bytes);
    Some((text::from_bytes(path), bytes.get(path.len() + 1..)?.to_vec()))
}

fn section(file: &File, elf: &Elf, id: SectionId) -> Option<Vec<u8>> {
    let section = elf.sections_named(file, |name| name == id.name().as_bytes()).pop()?;
    if section.kind == SHT_NOBITS
        || section.size > file.metadata().ok()?.len().min(MAX_SECTION_BYTES)
    {
        return None;
    }
    let bytes = elf::read_at(file, section.offset, section.size)?;
    if !section.compressed {
        return Some(bytes);
    }
    let packed = bytes.get(if elf.is_64 { 24 } else { 12 }..)?;
    let max_size = MAX_SECTION_BYTES.min(MAX_EXPANSION * section.size + (1 << 20));
    let decoder: Box<dyn Read> = match u32::from_le_bytes(*bytes.first_chunk()?) {
        ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
        ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::with_buffer(packed).ok()?),
        _ => return None,
    };
    let mut unpacked = Vec::new();
    decoder.take(max_size).read_to_end(&mut unpacked).ok()?;
    Some(unpacked)
}
