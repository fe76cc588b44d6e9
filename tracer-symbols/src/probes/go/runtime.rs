//! Finds the tables of Go's runtime, which stripping leaves and some linkers leave unnamed.

use memchr::memmem;

use super::super::image::Image;
use crate::elf::{self, Section};
use crate::go::{GoTable, MAX_BYTES};

/// How many places that look right are tried.
const MAX_TRIES: usize = 16;
/// In words of `runtime.moduledata`, which begins with a pointer to the table.
const MODULE_NAMES: u64 = 1;
const MODULE_TEXT: u64 = 22;

pub fn table(image: &Image) -> Option<GoTable> {
    let mut sections = image.elf.sections_named(image.file, |name| name.ends_with(b".gopclntab"));
    sections.extend(image.elf.sections_named(image.file, |name| name == b".data.rel.ro"));
    sections.into_iter().take(2).find_map(|section| {
        let bytes = contents(image, section)?;
        // The rest of the magic number, and padding.
        let starts =
            memmem::find_iter(&bytes, b"\xff\xff\xff\0\0").filter_map(|at| at.checked_sub(1));
        let is_header = |&at: &usize| {
            matches!(bytes.get(at..at + 8), Some([0xf0 | 0xf1, .., 1 | 4, 8])) && at % 8 == 0
        };
        starts.filter(is_header).take(MAX_TRIES).find_map(|at| {
            let mut table = GoTable::parse(bytes.get(at..)?.to_vec())?;
            table.text = text(image, section.address.checked_add(at as u64)?)?;
            // This also shows that the table marks assembly.
            let goexit = table.functions().find(|function| function.name == b"runtime.goexit");
            goexit.is_some_and(|function| function.is_assembly()).then_some(table)
        })
    })
}

/// Where Go's code starts, by the table at `header`. Newer releases say it only in the module.
fn text(image: &Image, header: u64) -> Option<u64> {
    let word = |base: u64, index: u64| image.pointer(base.checked_add(8 * index)?);
    word(header, 3).filter(|&text| text != 0).or_else(|| {
        let names = header.checked_add(word(header, 4)?)?;
        let sections = |name: &[u8]| matches!(name, b".go.module" | b".noptrdata");
        let mut modules = pointers_to(image, header, sections).into_iter();
        word(modules.find(|&module| word(module, MODULE_NAMES) == Some(names))?, MODULE_TEXT)
    })
}

/// Where a goroutine keeps its number, by the description of `runtime.g` that reflection uses.
pub fn goid_offset(image: &Image) -> Option<u32> {
    let sections = |name: &[u8]| matches!(name, b".rodata" | b".data.rel.ro" | b".go.type");
    // A field is a name, a type and an offset. A name is flags, a length and its letters.
    let names = find(image, b"\0\x04goid", sections);
    let fields = names.into_iter().flat_map(|name| pointers_to(image, name, sections));
    let mut offsets = fields.filter_map(|field| {
        let word = |index: u64| image.pointer(field.checked_add(8 * index)?);
        if image.data(word(3)?)? != *b"\0\x09schedlink" {
            return None;
        }
        match word(5)?.checked_sub(word(2)?)? {
            8 => word(2),
            // Go 1.18 keeps a flag in the lowest bit.
            16 => word(2).map(|offset| offset >> 1),
            _ => None,
        }
    });
    offsets.next().filter(|&first| offsets.all(|other| other == first))?.try_into().ok()
}

fn pointers_to(image: &Image, target: u64, sections: impl Fn(&[u8]) -> bool) -> Vec<u64> {
    let relocated = image.relocations().iter().filter(|each| each.value == target);
    let mut found = find(image, &target.to_le_bytes(), sections);
    found.extend(relocated.take(MAX_TRIES).map(|each| each.address));
    found
}

/// The addresses at which `wanted` is.
fn find(image: &Image, wanted: &[u8], sections: impl Fn(&[u8]) -> bool) -> Vec<u64> {
    let mut found = Vec::new();
    for section in image.elf.sections_named(image.file, sections).into_iter().take(3) {
        let bytes = contents(image, section).unwrap_or_default();
        let places = memmem::find_iter(&bytes, wanted).take(MAX_TRIES);
        found.extend(places.map(|at| section.address.wrapping_add(at as u64)));
    }
    found
}

fn contents(image: &Image, section: &Section) -> Option<Vec<u8>> {
    elf::read_at(image.file, section.offset, section.size.min(MAX_BYTES))
}
