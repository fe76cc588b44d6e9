//! Parses what a binary tells the dynamic loader: its relocations, and the versions of its symbols.

use std::collections::HashMap;
use std::fs::File;

use object::elf::{self as abi, Rela64, Sym64, Verdaux, Verdef};
use object::{LittleEndian as LE, pod};

use super::elf::{self, Elf, Section};
use tracer_format::text;

const MAX_RELOCATIONS: u64 = 4 << 20;
const MAX_SYMBOLS: u64 = 1 << 20;
const MAX_NAME_BYTES: u64 = 64 << 20;
const MAX_VERSIONS: usize = 1024;
const MAX_VERSION_BYTES: u64 = 128;

/// The loader adds the file's load address to `value`, and writes that at `address`. For an IFUNC,
/// `value` is the resolver, and the loader writes what the resolver returns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Relocation {
    pub address: u64,
    pub value: u64,
}

/// Returns the relocations that point into the file itself, sorted by address.
pub(crate) fn relocations(file: &File, elf: &Elf) -> Vec<Relocation> {
    let symbols = symbols(file, elf).map(|(symbols, _)| symbols).unwrap_or_default();
    let convert = |entry: &Rela64<LE>| {
        let base = match entry.r_type(LE, false) {
            abi::R_X86_64_RELATIVE | abi::R_X86_64_IRELATIVE => 0,
            abi::R_AARCH64_RELATIVE | abi::R_AARCH64_IRELATIVE => 0,
            abi::R_X86_64_64
            | abi::R_X86_64_GLOB_DAT
            | abi::R_X86_64_JUMP_SLOT
            | abi::R_AARCH64_ABS64
            | abi::R_AARCH64_GLOB_DAT
            | abi::R_AARCH64_JUMP_SLOT => {
                let symbol = symbols.get(entry.r_sym(LE, false) as usize)?;
                (symbol.st_shndx.get(LE) != abi::SHN_UNDEF).then(|| symbol.st_value.get(LE))?
            }
            _ => return None,
        };
        let value = base.wrapping_add_signed(entry.r_addend.get(LE));
        Some(Relocation { address: entry.r_offset.get(LE), value })
    };
    let mut relocations = entries(file, elf, convert);
    relocations.sort_unstable();
    relocations
}

/// Returns the GOT slots in which the loader writes the addresses of the symbols with these names.
pub(crate) fn slots(file: &File, elf: &Elf, wanted: &[&str]) -> Vec<u64> {
    let Some((symbols, names)) = symbols(file, elf) else { return Vec::new() };
    let names =
        elf::read_at(file, names.offset, names.size.min(MAX_NAME_BYTES)).unwrap_or_default();
    entries(file, elf, |entry| {
        let symbol = symbols.get(entry.r_sym(LE, false) as usize)?;
        let name = text::until_nul(names.get(symbol.st_name.get(LE) as usize..)?);
        wanted.iter().any(|it| it.as_bytes() == name).then(|| entry.r_offset.get(LE))
    })
}

fn entries<T>(file: &File, elf: &Elf, convert: impl Fn(&Rela64<LE>) -> Option<T>) -> Vec<T> {
    let tables =
        elf.sections.iter().filter(|table| table.kind == abi::SHT_RELA && table.address != 0);
    let tables = tables.take(3).filter_map(|table| {
        let count = (table.size / size_of::<Rela64<LE>>() as u64).min(MAX_RELOCATIONS);
        elf::read_array(file, table.offset, count, &convert)
    });
    tables.flatten().flatten().collect()
}

/// The versions of each exported symbol, keyed by its address and the file offset of its name.
pub(crate) type Versions = HashMap<(u64, u64), Vec<String>>;

pub(crate) fn versions(file: &File, elf: &Elf) -> Option<Versions> {
    let (symbols, names) = symbols(file, elf)?;
    let section = |kind| elf.sections.iter().find(|section| section.kind == kind);
    let defined = definitions(file, section(abi::SHT_GNU_VERDEF)?, names);
    let numbers = section(abi::SHT_GNU_VERSYM)?.offset;
    let numbers = elf::read_array(file, numbers, symbols.len() as u64, |&number: &[u8; 2]| {
        u16::from_le_bytes(number) & abi::VERSYM_VERSION
    })?;
    let mut versions = Versions::new();
    for (symbol, number) in symbols.iter().zip(numbers) {
        if let Some(version) = defined.get(&number)
            && number > abi::VER_NDX_GLOBAL
        {
            let name = names.offset.wrapping_add(symbol.st_name.get(LE).into());
            versions.entry((symbol.st_value.get(LE), name)).or_default().push(version.clone());
        }
    }
    Some(versions)
}

fn definitions(file: &File, section: &Section, names: &Section) -> HashMap<u16, String> {
    let bytes = elf::read_at(file, section.offset, section.size.min(1 << 20)).unwrap_or_default();
    let mut next = Some(0);
    let definition = || {
        let at = next?;
        let (entry, _) = pod::from_bytes::<Verdef<LE>>(bytes.get(at..)?).ok()?;
        let first = bytes.get(at + entry.vd_aux.get(LE) as usize..)?;
        let name = u64::from(pod::from_bytes::<Verdaux<LE>>(first).ok()?.0.vda_name.get(LE));
        let size = names.size.checked_sub(name)?.min(MAX_VERSION_BYTES);
        let name = elf::read_at(file, names.offset.checked_add(name)?, size)?;
        next = Some(at + entry.vd_next.get(LE) as usize).filter(|&next| next > at);
        Some((entry.vd_ndx.get(LE), text::from_bytes(text::until_nul(&name))))
    };
    std::iter::from_fn(definition).take(MAX_VERSIONS).collect()
}

/// Returns `.dynsym` and its string table.
fn symbols<'a>(file: &File, elf: &'a Elf) -> Option<(Vec<Sym64<LE>>, &'a Section)> {
    let (table, names) = elf.symbol_tables().find(|(table, _)| table.kind == abi::SHT_DYNSYM)?;
    let count = (table.size / size_of::<Sym64<LE>>() as u64).min(MAX_SYMBOLS);
    Some((elf::read_array(file, table.offset, count, |&symbol| symbol)?, names))
}
