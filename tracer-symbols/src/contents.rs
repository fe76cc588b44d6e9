//! What a binary says about its code, held in memory: no lookup touches the file.

use std::fs::File;
use std::ops::Range;

use object::elf::{EM_AARCH64, EM_X86_64};

use super::demangle::demangle;
use super::elf::{self, Elf};
use super::frames::Frames;
use super::go::GoTable;
use super::table::Table;
use super::unwind::{ARM64, Rule, cfi};
use super::{Code, FileOffset, debug};
use tracer_format::schema::Name;
use tracer_format::text;

/// How many functions without an unwind table have their first instructions looked at.
const MAX_PROLOGUES: usize = 1 << 16;

pub struct Contents {
    elf: Elf,
    table: Table,
    frames: Frames,
    go: Option<GoTable>,
    /// The functions that have no unwind table and begin by setting up a frame pointer, in order.
    framed: Vec<u64>,
    /// The PLT without its header. lld and arm64's linkers write no table for it.
    stubs: Option<Range<u64>>,
}

impl Contents {
    /// `separate` is asked for the file with its debug info, if it is stripped.
    pub fn read(file: &File, separate: impl FnOnce(&Elf) -> Option<File>) -> Option<Self> {
        let mut elf = Elf::read(file)?;
        let mut table = Table::default();
        table.add(file, &elf);
        if elf.is_stripped()
            && let Some(other) = separate(&elf).or_else(|| debug::embedded(file, &elf))
            && let Some(headers) = Elf::read(&other)
        {
            table.add(&other, &headers);
        }
        let (frames, go) = (Frames::read(file, &elf), GoTable::read(file, &elf));
        let bare = table.symbols().iter().filter(|symbol| {
            frames.piece(symbol.address).is_none()
                && go.as_ref().is_none_or(|go| go.function(symbol.address).is_none())
        });
        let framed = bare.take(MAX_PROLOGUES).filter(|symbol| {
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
        Some(Self { elf, table, frames, go, framed, stubs })
    }

    pub fn code(&self, offset: FileOffset) -> Code {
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
            _ => Some(demangle(self.table.find(address)?.1).into()),
        }
    }

    fn rule(&self, address: u64) -> Rule {
        // arm64's vdso has no table for it, and a handler returns to its very first byte.
        let returned_to = self.table.find(address.saturating_add(1));
        if ARM64 && returned_to.is_some_and(|(_, name)| name == b"__kernel_rt_sigreturn") {
            return Rule::SIGNAL_RETURN;
        }
        let by_go = self.go.as_ref().and_then(|go| go.function(address)?.rule());
        by_go.or_else(|| cfi::rule(&self.frames, address)).unwrap_or_else(|| {
            // An x86-64 stub goes on to push, the first time that it is called.
            let pushed = !ARM64 && !address.is_multiple_of(16);
            if self.stubs.as_ref().is_some_and(|stubs| stubs.contains(&address)) && !pushed {
                return Rule::ENTRY;
            }
            let start = self.table.find(address).map(|(symbol, _)| symbol.address);
            let likely = start.is_some_and(|start| self.framed.binary_search(&start).is_ok());
            Rule::FramePointer { likely }
        })
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of_val(self.elf.segments.as_slice())
            + size_of_val(self.framed.as_slice())
            + self.table.bytes()
            + self.frames.bytes()
            + self.go.as_ref().map_or(0, GoTable::bytes)
    }
}

fn sets_frame_pointer(code: &[u8]) -> bool {
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    const PUSH_RBP: u8 = 0x55;
    const MOV_RBP_RSP: [u8; 3] = [0x48, 0x89, 0xe5];
    /// `add x29, sp, #N`, without N.
    const ADD_FP_SP: u32 = 0x9100_03fd;
    if ARM64 {
        let mut words = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        return words.any(|word| word & 0xffc0_03ff == ADD_FP_SP);
    }
    let code = code.strip_prefix(&ENDBR64).unwrap_or(code);
    code.first() == Some(&PUSH_RBP) && code.windows(3).any(|bytes| bytes == MOV_RBP_RSP)
}
