//! The symbols and unwind tables of one binary. They are held in memory, so no lookup touches the
//! file.

use std::fs::File;
use std::ops::Range;

use object::elf::{EM_AARCH64, EM_X86_64};

use crate::address::FileOffset;
use crate::binary::demangle::demangle;
use crate::binary::eh_frame::EhFrameTable;
use crate::binary::elf::{self, Elf};
use crate::binary::go_table::GoTable;
use crate::binary::mini_debug_info;
use crate::binary::symbol_table::SymbolTable;
use crate::unwind::rule::{ARM64, Rule};
use crate::unwind::{cfi, go};
use tracer_format::schema::Name;
use tracer_format::text;

/// Prologues are read for at most this many functions that have no unwind table.
const MAX_PROLOGUES: usize = 1 << 16;

/// What a binary's tables say about the code at one offset.
pub struct Code {
    /// The function that contains the code.
    pub function: Option<Name>,
    /// The code's address as the linker gave it, before the binary is relocated.
    pub address: Option<u64>,
    /// How to unwind a frame whose instruction pointer is there.
    pub rule: Rule,
}

pub(crate) struct CodeTables {
    elf: Elf,
    symbols: SymbolTable,
    eh_frame: EhFrameTable,
    go: Option<GoTable>,
    /// The sorted addresses of the functions that have no unwind table and begin by setting up a
    /// frame pointer.
    framed: Vec<u64>,
    /// The addresses of the PLT, without its header. lld and arm64's linkers write no unwind table
    /// for it.
    stubs: Option<Range<u64>>,
}

impl CodeTables {
    /// Reads the tables of `file`. If it is stripped, `find_debug_file` is called to get its
    /// symbols.
    pub(crate) fn read(
        file: &File,
        find_debug_file: impl FnOnce(&Elf) -> Option<File>,
    ) -> Option<Self> {
        let mut elf = Elf::read(file)?;
        let mut symbols = SymbolTable::default();
        symbols.add(file, &elf);
        if elf.is_stripped()
            && let Some(other) =
                find_debug_file(&elf).or_else(|| mini_debug_info::unpack(file, &elf))
            && let Some(headers) = Elf::read(&other)
        {
            symbols.add(&other, &headers);
        }
        let eh_frame = EhFrameTable::read(file, &elf);
        let go = GoTable::read(file, &elf);
        let without_table = symbols.all().iter().filter(|symbol| {
            eh_frame.fde(symbol.address).is_none()
                && go.as_ref().is_none_or(|go| go.function(symbol.address).is_none())
        });
        let framed = without_table.take(MAX_PROLOGUES).filter(|symbol| {
            let size = symbol.size.min(32).into();
            let code =
                elf.locate(&symbol.extent()).and_then(|(at, _)| elf::read_at(file, at.0, size));
            code.is_some_and(|code| sets_frame_pointer(&code))
        });
        let framed = framed.map(|symbol| symbol.address).collect();
        let stubs = elf.sections_named(file, |name| name == b".plt").pop().map(|plt| {
            plt.address.saturating_add(if ARM64 { 32 } else { 16 })
                ..plt.address.saturating_add(plt.size)
        });
        elf.sections = Vec::new();
        Some(Self { elf, symbols, eh_frame, go, framed, stubs })
    }

    pub(crate) fn code(&self, offset: FileOffset) -> Code {
        let address = self.elf.code_address(offset);
        let machine = if ARM64 { EM_AARCH64 } else { EM_X86_64 };
        let native = address.filter(|_| self.elf.is_64 && self.elf.machine == machine);
        Code {
            function: address.and_then(|address| self.function(address)),
            address,
            rule: native.map_or(Rule::Stop, |address| self.rule(address)),
        }
    }

    fn function(&self, address: u64) -> Option<Name> {
        match self.go.as_ref().and_then(|go| go.function(address)) {
            Some(function) if !function.name.is_empty() => {
                Some(text::from_bytes(function.name).into())
            }
            _ => Some(demangle(self.symbols.find(address)?.1).into()),
        }
    }

    fn rule(&self, address: u64) -> Rule {
        // arm64's vdso has no unwind table for its signal trampoline, and a handler returns to the
        // trampoline's very first byte.
        let returned_to = self.symbols.find(address.saturating_add(1));
        if ARM64 && returned_to.is_some_and(|(_, name)| name == b"__kernel_rt_sigreturn") {
            return Rule::SIGNAL_RETURN;
        }
        let by_go = self.go.as_ref().and_then(|table| go::rule(&table.function(address)?));
        by_go.or_else(|| cfi::rule(&self.eh_frame, address)).unwrap_or_else(|| {
            // An x86-64 PLT stub pushes a word after its first instruction, the first time that it
            // is called.
            let pushed = !ARM64 && !address.is_multiple_of(16);
            if self.stubs.as_ref().is_some_and(|stubs| stubs.contains(&address)) && !pushed {
                return Rule::ENTRY;
            }
            let start = self.symbols.find(address).map(|(symbol, _)| symbol.address);
            let likely = start.is_some_and(|start| self.framed.binary_search(&start).is_ok());
            Rule::FramePointer { likely }
        })
    }

    /// Returns how much memory the tables take.
    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(self.elf.segments.as_slice())
            + size_of_val(self.framed.as_slice())
            + self.symbols.heap_bytes()
            + self.eh_frame.heap_bytes()
            + self.go.as_ref().map_or(0, GoTable::heap_bytes)
    }
}

/// Returns whether `code`, the start of a function, sets up a frame pointer.
fn sets_frame_pointer(code: &[u8]) -> bool {
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    const PUSH_RBP: u8 = 0x55;
    const MOV_RBP_RSP: [u8; 3] = [0x48, 0x89, 0xe5];
    /// This is `add x29, sp, #N` with N masked out.
    const ADD_FP_SP: u32 = 0x9100_03fd;
    if ARM64 {
        let mut words = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        return words.any(|word| word & 0xffc0_03ff == ADD_FP_SP);
    }
    let code = code.strip_prefix(&ENDBR64).unwrap_or(code);
    code.first() == Some(&PUSH_RBP) && code.windows(3).any(|bytes| bytes == MOV_RBP_RSP)
}
