//! A binary as the loader lays it out: its code, data and symbols, by address.
//!
//! [`Image`] combines the ELF file with its relocations, its symbols and Go's tables.
//! Everything that examines a binary for probes reads it through an `Image`. Nothing here knows
//! what a probe is.

pub(super) mod go;
pub(super) mod symbols;

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::elf::{EM_AARCH64, EM_X86_64, PT_LOAD, STT_NOTYPE, STT_OBJECT};

use self::go::Go;
use self::symbols::NamedSymbol;
use super::decode::instruction::Instruction;
use super::decode::{arm64, x86};
use crate::address::FileOffset;
use crate::binary::call_frames::CallFrames;
use crate::binary::dynamic::{self, Relocation, Versions};
use crate::binary::elf::{self, Elf, Symbol};
use crate::binary::go_table::GoFunction;
use crate::binary::static_data::StaticData;
use crate::binary::{go_runtime, mini_debug_info};

const MAX_FUNCTION_BYTES: u64 = 4 << 20;

pub(crate) struct Image<'a> {
    pub file: &'a File,
    pub elf: Elf,
    /// The functions and the imported symbols, sorted by address.
    pub symbols: Vec<NamedSymbol>,
    pub eh_frame: CallFrames,
    /// Whether only the functions that the binary exports have names.
    pub is_stripped: bool,
    pub is_go: bool,
    /// This is `None` even for a Go program, if its table of functions cannot be read.
    pub go: Option<Go>,
    /// The separate debug file, if one was found.
    debug: Option<(File, Elf)>,
    stubs: Vec<Range<u64>>,
    relocations: OnceCell<Vec<Relocation>>,
    versions: OnceCell<Versions>,
    variables: OnceCell<Vec<NamedSymbol>>,
}

impl<'a> Image<'a> {
    /// Reads a binary. If it is stripped, `find_debug_file` is called to get its symbols.
    pub(crate) fn read(
        file: &'a File,
        find_debug_file: impl FnOnce(&Elf) -> Option<File>,
    ) -> Result<Self> {
        let elf = Elf::read(file)
            .context("it is not an ELF program or library; for a script, name its interpreter")?;
        ensure!(
            elf.is_64 && matches!(elf.machine, EM_X86_64 | EM_AARCH64),
            "only 64-bit x86 and arm binaries can be probed"
        );
        ensure!(
            elf.segments.iter().any(|segment| segment.kind == PT_LOAD) && elf.has_code(file),
            "it is an object file or debug info, which never runs; name the program or library"
        );
        let debug = elf
            .is_stripped()
            .then(|| find_debug_file(&elf).or_else(|| mini_debug_info::unpack(file, &elf)));
        let debug = debug.flatten().and_then(|file| Elf::read(&file).map(|elf| (file, elf)));
        let stubs = elf.sections_named(file, |name| name.starts_with(b".plt") || name == b".iplt");
        let stubs =
            stubs.iter().map(|stubs| stubs.address..stubs.address.saturating_add(stubs.size));
        let mut image = Self {
            file,
            symbols: Vec::new(),
            eh_frame: CallFrames::eh_frame(file, &elf),
            is_stripped: elf.is_stripped() && debug.is_none(),
            is_go: go_runtime::is_go(file, &elf),
            go: None,
            debug,
            stubs: stubs.collect(),
            relocations: OnceCell::new(),
            versions: OnceCell::new(),
            variables: OnceCell::new(),
            elf,
        };
        image.symbols = image.read_symbols(|symbol| symbol.is_code() || !symbol.defined)?;
        image.go = image.is_go.then(|| Go::read(image.static_data(), &image.symbols)).flatten();
        if let Some(go) = &image.go {
            go.replace_symbols(&mut image.symbols)?;
            image.is_stripped = false;
        }
        image.symbols.sort_by_key(|(symbol, _)| symbol.address);
        Ok(image)
    }

    fn read_symbols(&self, wanted: impl Fn(&Symbol) -> bool) -> Result<Vec<NamedSymbol>> {
        let debug = self.debug.as_ref().map(|(file, elf)| (file, elf));
        symbols::read([(self.file, &self.elf)].into_iter().chain(debug), wanted)
    }

    pub(crate) fn is_x86(&self) -> bool {
        self.elf.machine == EM_X86_64
    }

    /// Returns whether `address` is in the PLT.
    pub(crate) fn is_stub(&self, address: u64) -> bool {
        self.stubs.iter().any(|stubs| stubs.contains(&address))
    }

    /// Returns the symbols that start at `address` or contain it, innermost first.
    pub(crate) fn symbols_at(&self, address: u64) -> impl Iterator<Item = &NamedSymbol> {
        let before = self.symbols.partition_point(|(symbol, _)| symbol.address <= address);
        self.symbols.iter().take(before).rev().take(64).filter(move |(symbol, _)| {
            symbol.defined && (symbol.address == address || symbol.extent().contains(&address))
        })
    }

    /// Returns the extent of the function that starts at `address`, from its symbol or else from
    /// its FDE.
    pub(crate) fn extent_from(&self, address: u64) -> Option<Range<u64>> {
        let named = self.symbols_at(address).map(|(symbol, _)| symbol.extent());
        let unnamed = self.eh_frame.fde(address).filter(|_| !self.is_stub(address));
        named
            .chain(unnamed.map(|fde| fde.extent.clone()))
            .find(|extent| extent.start == address && !extent.is_empty())
    }

    /// Returns the extent of the function that contains `address`, from its symbol or else from its
    /// FDE.
    pub(crate) fn extent_around(&self, address: u64) -> Option<Range<u64>> {
        let named = self.symbols_at(address).next().map(|(symbol, _)| symbol.extent());
        named.or_else(|| self.eh_frame.fde(address).map(|fde| fde.extent.clone()))
    }

    /// Returns the untyped symbols, which only mark an address.
    pub(crate) fn labels(&self) -> Vec<NamedSymbol> {
        self.read_symbols(|symbol| symbol.defined && symbol.kind == STT_NOTYPE).unwrap_or_default()
    }

    /// Returns `f` for `f.cold` and for `f.cold.1`.
    pub(crate) fn cold_owner<'n>(&self, symbol: &Symbol, name: &'n [u8]) -> Option<&'n [u8]> {
        let (owner, rest) = name.split_at(name.windows(5).rposition(|text| text == b".cold")?);
        let numbered = rest.iter().skip(5).all(|&byte| byte == b'.' || byte.is_ascii_digit());
        (numbered && self.go_function(symbol.address).is_none()).then_some(owner)
    }

    pub(crate) fn versions(&self, symbol: &Symbol) -> &[String] {
        let read = || dynamic::versions(self.file, &self.elf).unwrap_or_default();
        let found = self.versions.get_or_init(read).get(&(symbol.address, symbol.name));
        found.map_or(&[], Vec::as_slice)
    }

    /// Returns the address of the variable called `name`, if there is exactly one.
    pub(crate) fn variable(&self, name: &str) -> Option<u64> {
        let variables = self.variables.get_or_init(|| {
            let found = self.read_symbols(|symbol| symbol.defined && symbol.kind == STT_OBJECT);
            let mut found = found.unwrap_or_default();
            found.sort_unstable_by(|a, b| a.1.cmp(&b.1));
            found
        });
        let first = variables.partition_point(|(_, other)| other.as_slice() < name.as_bytes());
        let named = variables.iter().skip(first).take_while(|(_, other)| other == name.as_bytes());
        let mut addresses = named.map(|(symbol, _)| symbol.address);
        addresses.next().filter(|&first| addresses.all(|other| other == first))
    }

    pub(crate) fn go_function(&self, address: u64) -> Option<GoFunction<'_>> {
        self.go.as_ref()?.function(address)
    }

    /// Returns whether the function is known to have a frame on the stack at `address`.
    pub(crate) fn has_frame(&self, address: u64) -> bool {
        match self.go_function(address) {
            Some(function) => function.frame_size().is_some_and(|size| size != 0),
            None => self.eh_frame.has_frame(address),
        }
    }

    /// Returns the file offset of `extent`, if all of it is executable.
    pub(crate) fn code_offset(&self, extent: &Range<u64>) -> Result<FileOffset> {
        let found = self.elf.locate(extent).filter(|(_, segment)| segment.executable);
        Ok(found
            .with_context(|| format!("{:#x} is not in the file's executable code", extent.start))?
            .0)
    }

    pub(crate) fn code(&self, extent: &Range<u64>) -> Result<Vec<u8>> {
        let size = extent.end.saturating_sub(extent.start);
        ensure!(size <= MAX_FUNCTION_BYTES, "it is larger than {} MiB", MAX_FUNCTION_BYTES >> 20);
        elf::read_at(self.file, self.code_offset(extent)?.0, size).context("the file is cut short")
    }

    /// Decodes every instruction of `extent`, each starting where the previous one ends.
    pub(crate) fn decode(&self, extent: &Range<u64>) -> Result<Vec<Instruction>> {
        let decode = if self.is_x86() { x86::decode } else { arm64::decode };
        decode(&self.code(extent)?, extent.start)
    }

    pub(crate) fn data<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.elf.read_loaded(self.file, address)
    }

    /// Returns the pointer stored at `address`.
    pub(crate) fn pointer(&self, address: u64) -> Option<u64> {
        self.static_data().pointer(address)
    }

    /// Returns the offset of the goroutine's id in `runtime.g`, if this is a Go program.
    pub(crate) fn goid_offset(&self) -> Option<u32> {
        self.go.as_ref()?.goid_offset(self.static_data())
    }

    fn static_data(&self) -> StaticData<'_> {
        StaticData { file: self.file, elf: &self.elf, relocations: self.relocations() }
    }

    pub(crate) fn relocations(&self) -> &[Relocation] {
        self.relocations.get_or_init(|| dynamic::relocations(self.file, &self.elf))
    }
}
