//! Finds the tables of Go's runtime. Stripping does not remove them, but some linkers give them no
//! section of their own.

use std::fs::File;
use std::ops::Range;

use memchr::memmem;

use super::dynamic;
use super::elf::{self, Elf, Section};
use super::go_table::{GoTable, MAX_BYTES};
use super::static_data::StaticData;

/// A search tries at most this many candidates.
const MAX_TRIES: usize = 16;
/// These are indexes of words in `runtime.moduledata`, which begins with a pointer to the table.
const MODULE_NAMES: u64 = 1;
const MODULE_TEXT: u64 = 22;
/// `gofunc` is one of these words. Which one depends on the release.
pub(crate) const MODULE_FUNCDATA: Range<u64> = 38..46;

/// Returns whether Go's linker had a part in the file.
pub(crate) fn is_go(file: &File, elf: &Elf) -> bool {
    let is_section = |name: &[u8]| {
        name.ends_with(b".gopclntab") || matches!(name, b".go.buildinfo" | b".note.go.buildid")
    };
    !elf.sections_named(file, is_section).is_empty()
}

/// Returns the table of functions, if this is a Go program and has one that can be read.
pub(crate) fn read_table(file: &File, elf: &Elf) -> Option<GoTable> {
    let relocations = is_go(file, elf).then(|| dynamic::relocations(file, elf))?;
    table(StaticData { file, elf, relocations: &relocations })
}

/// Returns the table, and these words of `runtime.moduledata` if that can be found.
pub(crate) fn table_and_module_words(
    file: &File,
    elf: &Elf,
    indexes: Range<u64>,
) -> Option<(GoTable, Vec<u64>)> {
    let relocations = is_go(file, elf).then(|| dynamic::relocations(file, elf))?;
    let data = StaticData { file, elf, relocations: &relocations };
    let (table, header) = table_and_address(data)?;
    let module = module(data, header);
    Some((table, indexes.filter_map(|index| word(data, module?, index)).collect()))
}

pub(crate) fn table(data: StaticData) -> Option<GoTable> {
    table_and_address(data).map(|(table, _)| table)
}

fn table_and_address(data: StaticData) -> Option<(GoTable, u64)> {
    let mut sections = data.elf.sections_named(data.file, |name| name.ends_with(b".gopclntab"));
    sections.extend(data.elf.sections_named(data.file, |name| name == b".data.rel.ro"));
    sections.into_iter().take(2).find_map(|section| {
        let bytes = contents(data, section)?;
        // This matches the header after its first byte: the rest of the magic number, and the
        // padding.
        let starts =
            memmem::find_iter(&bytes, b"\xff\xff\xff\0\0").filter_map(|at| at.checked_sub(1));
        let is_header = |&at: &usize| {
            matches!(bytes.get(at..at + 8), Some([0xf0 | 0xf1, .., 1 | 4, 8])) && at % 8 == 0
        };
        starts.filter(is_header).take(MAX_TRIES).find_map(|at| {
            let mut table = GoTable::parse(bytes.get(at..)?.to_vec())?;
            let header = section.address.checked_add(at as u64)?;
            table.text = text(data, header)?;
            // `runtime.goexit` is assembly, so this also shows that the table has the flag for
            // that.
            let goexit = table.functions().find(|function| function.name == b"runtime.goexit");
            goexit.is_some_and(|function| function.is_assembly()).then_some((table, header))
        })
    })
}

/// Returns the address at which Go's code starts, given the address of the table. Newer releases
/// store it only in `runtime.moduledata`.
fn text(data: StaticData, header: u64) -> Option<u64> {
    let in_header = word(data, header, 3).filter(|&text| text != 0);
    in_header.or_else(|| word(data, module(data, header)?, MODULE_TEXT))
}

/// Returns the address of `runtime.moduledata`, given that of the table.
fn module(data: StaticData, header: u64) -> Option<u64> {
    let names = header.checked_add(word(data, header, 4)?)?;
    let sections = |name: &[u8]| matches!(name, b".go.module" | b".noptrdata");
    let mut modules = pointers_to(data, header, sections).into_iter();
    modules.find(|&module| word(data, module, MODULE_NAMES) == Some(names))
}

fn word(data: StaticData, base: u64, index: u64) -> Option<u64> {
    data.pointer(base.checked_add(8 * index)?)
}

/// Returns the offset of the goroutine's id in `runtime.g`, from the description of that type that
/// reflection uses.
pub(crate) fn goid_offset(data: StaticData) -> Option<u32> {
    goid_field(data)?.1.try_into().ok()
}

/// Returns the address of the description of that field, and the field's offset.
pub(crate) fn goid_field(data: StaticData) -> Option<(u64, u64)> {
    let sections = |name: &[u8]| matches!(name, b".rodata" | b".data.rel.ro" | b".go.type");
    // Each field is described by three words: its name, its type and its offset. A name is a byte
    // of flags, a length and the letters.
    let names = find(data, b"\0\x04goid", sections);
    let fields = names.into_iter().flat_map(|name| pointers_to(data, name, sections));
    let mut offsets = fields.filter_map(|field| {
        let word = |index: u64| data.pointer(field.checked_add(8 * index)?);
        if data.elf.read_loaded(data.file, word(3)?)? != *b"\0\x09schedlink" {
            return None;
        }
        match word(5)?.checked_sub(word(2)?)? {
            8 => Some((field, word(2)?)),
            // Go 1.18 keeps a flag in the lowest bit.
            16 => Some((field, word(2)? >> 1)),
            _ => None,
        }
    });
    offsets.next().filter(|first| offsets.all(|other| other.1 == first.1))
}

pub(crate) fn pointers_to(
    data: StaticData,
    target: u64,
    sections: impl Fn(&[u8]) -> bool,
) -> Vec<u64> {
    let relocated = data.relocations.iter().filter(|each| each.value == target);
    let mut found = find(data, &target.to_le_bytes(), sections);
    found.extend(relocated.take(MAX_TRIES).map(|each| each.address));
    found
}

/// Returns the addresses at which the bytes `wanted` occur in these sections.
pub(crate) fn find(data: StaticData, wanted: &[u8], sections: impl Fn(&[u8]) -> bool) -> Vec<u64> {
    let mut found = Vec::new();
    for section in data.elf.sections_named(data.file, sections).into_iter().take(3) {
        let bytes = contents(data, section).unwrap_or_default();
        let places = memmem::find_iter(&bytes, wanted).take(MAX_TRIES);
        found.extend(places.map(|at| section.address.wrapping_add(at as u64)));
    }
    found
}

fn contents(data: StaticData, section: &Section) -> Option<Vec<u8>> {
    elf::read_at(data.file, section.offset, section.size.min(MAX_BYTES))
}
