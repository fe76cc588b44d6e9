//! A binary as the loader lays it out: its code, its data and its symbols, by address.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::elf::{EM_AARCH64, EM_X86_64, PT_LOAD, STT_NOTYPE, STT_OBJECT};

use super::coroutines::Coroutines;
use super::dynamic::{self, Relocation, Versions};
use super::go::{self, Go};
use super::instruction::Instruction;
use super::self_reading::ReadCode;
use super::{arm64, x86};
use crate::elf::{self, Elf, Symbol};
use crate::frames::Frames;
use crate::go::Function;
use crate::{FileOffset, debug};

const MAX_FUNCTION_BYTES: u64 = 4 << 20;
pub const MAX_NAME_BYTES: usize = 512 << 20;

/// A symbol and its raw name.
pub type Named = (Symbol, Vec<u8>);

pub struct Image<'a> {
    pub file: &'a File,
    pub elf: Elf,
    /// Functions and imports, by address.
    pub symbols: Vec<Named>,
    pub frames: Frames,
    /// Only the functions that it exports have names.
    pub is_stripped: bool,
    pub is_go: bool,
    /// `None` for a Go program too, if its table of functions cannot be read.
    pub go: Option<Go>,
    debug: Option<(File, Elf)>,
    stubs: Vec<Range<u64>>,
    relocations: OnceCell<Vec<Relocation>>,
    versions: OnceCell<Versions>,
    variables: OnceCell<Vec<Named>>,
    read_code: OnceCell<ReadCode>,
    coroutines: OnceCell<Coroutines>,
}

impl<'a> Image<'a> {
    /// `separate` is asked for the file with its symbols, if it is stripped.
    pub fn read(file: &'a File, separate: impl FnOnce(&Elf) -> Option<File>) -> Result<Self> {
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
        let debug =
            elf.is_stripped().then(|| separate(&elf).or_else(|| debug::embedded(file, &elf)));
        let debug = debug.flatten().and_then(|file| Elf::read(&file).map(|elf| (file, elf)));
        let stubs = elf.sections_named(file, |name| name.starts_with(b".plt") || name == b".iplt");
        let stubs =
            stubs.iter().map(|stubs| stubs.address..stubs.address.saturating_add(stubs.size));
        let mut image = Self {
            file,
            symbols: Vec::new(),
            frames: Frames::read(file, &elf),
            is_stripped: elf.is_stripped() && debug.is_none(),
            is_go: !elf.sections_named(file, go::is_section).is_empty(),
            go: None,
            debug,
            stubs: stubs.collect(),
            relocations: OnceCell::new(),
            versions: OnceCell::new(),
            variables: OnceCell::new(),
            read_code: OnceCell::new(),
            coroutines: OnceCell::new(),
            elf,
        };
        image.symbols = image.read_symbols(|symbol| symbol.is_code() || !symbol.defined)?;
        image.go = image.is_go.then(|| Go::read(&image)).flatten();
        if let Some(go) = &image.go {
            go.replace_symbols(&mut image.symbols)?;
            image.is_stripped = false;
        }
        image.symbols.sort_by_key(|(symbol, _)| symbol.address);
        Ok(image)
    }

    fn read_symbols(&self, wanted: impl Fn(&Symbol) -> bool) -> Result<Vec<Named>> {
        let (mut symbols, mut bytes) = (Vec::new(), 0);
        let debug = self.debug.as_ref().map(|(file, elf)| (file, elf));
        for (file, elf) in [(self.file, &self.elf)].into_iter().chain(debug) {
            elf.symbols(file, |symbol| {
                if wanted(&symbol)
                    && bytes <= MAX_NAME_BYTES
                    && let Some(name) = elf::name(file, &symbol)
                {
                    bytes += name.len() + size_of::<Named>();
                    symbols.push((symbol, name));
                }
            });
        }
        ensure!(bytes <= MAX_NAME_BYTES, "its symbols take more than {} MiB", MAX_NAME_BYTES >> 20);
        Ok(symbols)
    }

    pub fn is_x86(&self) -> bool {
        self.elf.machine == EM_X86_64
    }

    /// Whether `address` is in the PLT.
    pub fn is_stub(&self, address: u64) -> bool {
        self.stubs.iter().any(|stubs| stubs.contains(&address))
    }

    /// The symbols that start at `address` or hold it, innermost first.
    pub fn symbols_at(&self, address: u64) -> impl Iterator<Item = &Named> {
        let before = self.symbols.partition_point(|(symbol, _)| symbol.address <= address);
        self.symbols.iter().take(before).rev().take(64).filter(move |(symbol, _)| {
            symbol.defined && (symbol.address == address || symbol.extent().contains(&address))
        })
    }

    /// The function that starts at `address`, by its symbol or else by its unwind table.
    pub fn extent_from(&self, address: u64) -> Option<Range<u64>> {
        let named = self.symbols_at(address).map(|(symbol, _)| symbol.extent());
        let unnamed = self.frames.piece(address).filter(|_| !self.is_stub(address));
        named
            .chain(unnamed.map(|piece| piece.extent.clone()))
            .find(|extent| extent.start == address && !extent.is_empty())
    }

    /// The function that holds `address`, in the same way.
    pub fn extent_around(&self, address: u64) -> Option<Range<u64>> {
        let named = self.symbols_at(address).next().map(|(symbol, _)| symbol.extent());
        named.or_else(|| self.frames.piece(address).map(|piece| piece.extent.clone()))
    }

    /// The symbols that only mark a place.
    pub fn labels(&self) -> Vec<Named> {
        self.read_symbols(|symbol| symbol.defined && symbol.kind == STT_NOTYPE).unwrap_or_default()
    }

    /// Why the function must have no breakpoint, if the program reads its code.
    pub fn objection(&self, function: &Range<u64>) -> Option<String> {
        self.read_code.get_or_init(|| ReadCode::find(self)).objection(self, function)
    }

    pub fn coroutines(&self) -> &Coroutines {
        self.coroutines.get_or_init(|| Coroutines::find(self))
    }

    /// `f`, for `f.cold` and `f.cold.1`.
    pub fn cold_owner<'n>(&self, symbol: &Symbol, name: &'n [u8]) -> Option<&'n [u8]> {
        let (owner, rest) = name.split_at(name.windows(5).rposition(|text| text == b".cold")?);
        let numbered = rest.iter().skip(5).all(|&byte| byte == b'.' || byte.is_ascii_digit());
        (numbered && self.go_function(symbol.address).is_none()).then_some(owner)
    }

    pub fn versions(&self, symbol: &Symbol) -> &[String] {
        let read = || dynamic::versions(self.file, &self.elf).unwrap_or_default();
        let found = self.versions.get_or_init(read).get(&(symbol.address, symbol.name));
        found.map_or(&[], Vec::as_slice)
    }

    /// The address of the only variable called `name`.
    pub fn variable(&self, name: &str) -> Option<u64> {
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

    pub fn go_function(&self, address: u64) -> Option<Function<'_>> {
        self.go.as_ref()?.function(address)
    }

    /// Whether the function is known to have a frame on the stack at `address`.
    pub fn has_frame(&self, address: u64) -> bool {
        match self.go_function(address) {
            Some(function) => function.frame_size().is_some_and(|size| size != 0),
            None => self.frames.has_frame(address),
        }
    }

    /// Where `extent` is in the file, if it is all executable.
    pub fn code_offset(&self, extent: &Range<u64>) -> Result<FileOffset> {
        let found = self.elf.locate(extent).filter(|(_, segment)| segment.executable);
        Ok(found
            .with_context(|| format!("{:#x} is not in the file's executable code", extent.start))?
            .0)
    }

    pub fn code(&self, extent: &Range<u64>) -> Result<Vec<u8>> {
        let size = extent.end.saturating_sub(extent.start);
        ensure!(size <= MAX_FUNCTION_BYTES, "it is larger than {} MiB", MAX_FUNCTION_BYTES >> 20);
        elf::read_at(self.file, self.code_offset(extent)?.0, size).context("the file is cut short")
    }

    /// Every instruction of `extent`, each starting where the last one ends.
    pub fn decode(&self, extent: &Range<u64>) -> Result<Vec<Instruction>> {
        let decode = if self.is_x86() { x86::decode } else { arm64::decode };
        decode(&self.code(extent)?, extent.start)
    }

    pub fn data<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let (offset, _) = self.elf.locate(&(address..address.checked_add(N as u64)?))?;
        elf::read_at(self.file, offset.0, N as u64)?.try_into().ok()
    }

    /// The pointer stored at `address`. lld leaves it in the relocation alone.
    pub fn pointer(&self, address: u64) -> Option<u64> {
        let relocations = self.relocations();
        match relocations.binary_search_by_key(&address, |each| each.address) {
            Ok(index) => relocations.get(index).map(|each| each.value),
            Err(_) => self.data(address).map(u64::from_le_bytes),
        }
    }

    pub fn relocations(&self) -> &[Relocation] {
        self.relocations.get_or_init(|| dynamic::relocations(self.file, &self.elf))
    }
}
