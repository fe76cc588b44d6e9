//! A binary as the loader lays it out: its code, its data and its symbols, by address.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use object::LittleEndian as LE;
use object::elf::{
    EM_AARCH64, EM_X86_64, R_AARCH64_RELATIVE, R_X86_64_RELATIVE, Rela64, SHT_RELA, SHT_SYMTAB,
};

use super::instruction::Instruction;
use super::{arm64, x86};
use crate::symbols::FileOffset;
use crate::symbols::elf::{self, Elf, Symbol};
use crate::symbols::frames::Frames;

const MAX_FUNCTION_BYTES: u64 = 4 << 20;
const MAX_NAME_BYTES: usize = 512 << 20;
const MAX_RELOCATIONS: u64 = 4 << 20;

pub struct Image<'a> {
    file: &'a File,
    elf: Elf,
    /// Functions and imports with their raw names, by address.
    pub symbols: Vec<(Symbol, Vec<u8>)>,
    pub frames: Frames,
    stubs: Vec<Range<u64>>,
    relocations: OnceCell<Vec<(u64, u64)>>,
}

impl<'a> Image<'a> {
    pub fn read(file: &'a File) -> Result<Self> {
        let elf = Elf::read(file)
            .context("it is not an ELF program or library; for a script, name its interpreter")?;
        ensure!(
            elf.is_64 && matches!(elf.machine, EM_X86_64 | EM_AARCH64),
            "only 64-bit x86 and arm binaries can be probed"
        );
        if !elf
            .sections_named(file, |name| matches!(name, b".gopclntab" | b".go.buildinfo"))
            .is_empty()
        {
            bail!(
                "it is a Go program, whose calls move between threads and stacks and cannot be paired"
            );
        }
        let (mut symbols, mut bytes) = (Vec::new(), 0);
        elf.symbols(file, |symbol| {
            if (symbol.is_code() || !symbol.defined)
                && bytes <= MAX_NAME_BYTES
                && let Some(mut name) = elf::name(file, &symbol)
            {
                name.shrink_to_fit();
                bytes += name.len() + size_of::<(Symbol, Vec<u8>)>();
                symbols.push((symbol, name));
            }
        });
        ensure!(bytes <= MAX_NAME_BYTES, "its symbols take more than {} MiB", MAX_NAME_BYTES >> 20);
        symbols.sort_by_key(|(symbol, _)| symbol.address);
        let stubs = elf.sections_named(file, |name| name.starts_with(b".plt") || name == b".iplt");
        let stubs = stubs
            .iter()
            .map(|stubs| stubs.address..stubs.address.saturating_add(stubs.size))
            .collect();
        Ok(Self {
            file,
            frames: Frames::read(file, &elf),
            elf,
            symbols,
            stubs,
            relocations: OnceCell::new(),
        })
    }

    pub fn is_stripped(&self) -> bool {
        !self.elf.sections.iter().any(|section| section.kind == SHT_SYMTAB)
    }

    /// Whether `address` is in the PLT.
    pub fn is_stub(&self, address: u64) -> bool {
        self.stubs.iter().any(|stubs| stubs.contains(&address))
    }

    /// The symbols that start at `address` or hold it, innermost first.
    pub fn symbols_at(&self, address: u64) -> impl Iterator<Item = &(Symbol, Vec<u8>)> {
        let before = self.symbols.partition_point(|(symbol, _)| symbol.address <= address);
        self.symbols.iter().take(before).rev().take(64).filter(move |(symbol, _)| {
            symbol.defined && (symbol.address == address || symbol.extent().contains(&address))
        })
    }

    /// Where `extent` is in the file, if it is all executable.
    pub fn code_offset(&self, extent: &Range<u64>) -> Result<FileOffset> {
        let found = self.elf.locate(extent).filter(|(_, segment)| segment.executable);
        Ok(found
            .with_context(|| format!("{:#x} is not in the file's executable code", extent.start))?
            .0)
    }

    /// Every instruction of `extent`, each starting where the last one ends.
    pub fn decode(&self, extent: &Range<u64>) -> Result<Vec<Instruction>> {
        let size = extent.end.saturating_sub(extent.start);
        ensure!(size <= MAX_FUNCTION_BYTES, "it is larger than {} MiB", MAX_FUNCTION_BYTES >> 20);
        let code = elf::read_at(self.file, self.code_offset(extent)?.0, size)
            .context("the file is cut short")?;
        match self.elf.machine {
            EM_X86_64 => x86::decode(&code, extent.start),
            _ => arm64::decode(&code, extent.start),
        }
    }

    pub fn data<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let (offset, _) = self.elf.locate(&(address..address.checked_add(N as u64)?))?;
        elf::read_at(self.file, offset.0, N as u64)?.try_into().ok()
    }

    /// The pointer stored at `address`. lld leaves it in the relocation alone.
    pub fn pointer(&self, address: u64) -> Option<u64> {
        let relocations = self.relocations.get_or_init(|| self.read_relocations());
        match relocations.binary_search_by_key(&address, |&(at, _)| at) {
            Ok(index) => relocations.get(index).map(|&(_, value)| value),
            Err(_) => self.data(address).map(u64::from_le_bytes),
        }
    }

    fn read_relocations(&self) -> Vec<(u64, u64)> {
        let relative = |entry: &Rela64<LE>| {
            matches!(entry.r_type(LE, false), R_X86_64_RELATIVE | R_AARCH64_RELATIVE)
                .then(|| (entry.r_offset.get(LE), entry.r_addend.get(LE) as u64))
        };
        let tables = self
            .elf
            .sections
            .iter()
            .filter(|section| section.kind == SHT_RELA && section.address != 0);
        let tables = tables.take(2).filter_map(|table| {
            let count = (table.size / size_of::<Rela64<LE>>() as u64).min(MAX_RELOCATIONS);
            elf::read_array(self.file, table.offset, count, relative)
        });
        let mut relocations: Vec<_> = tables.flatten().flatten().collect();
        relocations.sort_unstable();
        relocations
    }
}
