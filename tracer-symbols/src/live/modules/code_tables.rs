//! The symbols and unwind tables of one binary. They are held in memory, so no lookup touches the
//! file.

use std::fs::File;
use std::ops::Range;

use object::elf::{EM_386, EM_AARCH64, EM_X86_64};

use super::uncovered;
use crate::address::{Address, FileOffset};
use crate::binary::call_frames::CallFrames;
use crate::binary::demangle::demangle;
use crate::binary::elf::Elf;
use crate::binary::go_table::GoTable;
use crate::binary::plt::{Callee, Plt};
use crate::binary::symbol_table::SymbolTable;
use crate::binary::{go_runtime, mini_debug_info};
use crate::runtimes;
use crate::unwind::infer::{self, InstructionSet, MachineCode};
use crate::unwind::registers::ARM64;
use crate::unwind::{Layout, Rule, cfi, go};
use tracer_format::schema::{CutReason, Name};
use tracer_format::text;

/// The start-up code that every program has is shorter than this, and is not worth a debug file.
const MIN_UNCOVERED_BYTES: u64 = 512;

/// What a binary's tables say about the code at one offset.
pub struct Code {
    /// The function that contains the code.
    pub function: Option<Name>,
    /// The code's address as the linker gave it, before the binary is relocated.
    pub address: Option<u64>,
    /// How to unwind a frame whose instruction pointer is there.
    pub rule: Rule,
    /// Whether the binary holds an interpreter or a JIT.
    pub is_in_runtime: bool,
}

pub(crate) struct CodeTables {
    elf: Elf,
    symbols: SymbolTable,
    plt: Plt,
    /// `.eh_frame`, and any `.debug_frame` that covers more.
    call_frames: Vec<CallFrames>,
    go: Option<GoTable>,
    /// The code that none of those covers. This is `None` if this machine cannot unwind the binary.
    uncovered: Option<MachineCode>,
    has_runtime: bool,
}

impl CodeTables {
    /// Reads the tables of `file`. If it lacks symbols or unwind tables, `find_debug_file` is called.
    pub(crate) fn read(
        file: &File,
        find_debug_file: impl FnOnce(&Elf) -> Option<File>,
    ) -> Option<Self> {
        let elf = Elf::read(file)?;
        let mut tables = Self {
            symbols: SymbolTable::default(),
            plt: Plt::read(file, &elf),
            call_frames: vec![CallFrames::eh_frame(file, &elf)],
            go: go_runtime::read_table(file, &elf),
            uncovered: None,
            has_runtime: false,
            elf,
        };
        tables.symbols.add(file, &tables.elf);
        // Go writes a large `.debug_frame`, which says no more than its own table.
        if tables.go.is_none() {
            tables.call_frames.extend(CallFrames::debug_frame(file, &tables.elf));
        }
        let mut holes = tables.holes();
        let lacks_tables = tables.go.is_none()
            && holes.first().is_some_and(|it| it.end - it.start >= MIN_UNCOVERED_BYTES);
        if (tables.elf.is_stripped() || lacks_tables)
            && let Some(other) =
                find_debug_file(&tables.elf).or_else(|| mini_debug_info::unpack(file, &tables.elf))
            && let Some(headers) = Elf::read(&other)
        {
            if tables.elf.is_stripped() {
                tables.symbols.add(&other, &headers);
            }
            tables.call_frames.extend(
                tables.go.is_none().then(|| CallFrames::debug_frame(&other, &headers)).flatten(),
            );
            holes = tables.holes();
        }
        tables.measure_labels(&holes);
        tables.uncovered = tables.instruction_set().map(|set| {
            MachineCode::new(
                set,
                uncovered::read(file, &tables.elf, &holes),
                tables.entries(&holes),
            )
        });
        tables.has_runtime = runtimes::markers().any(|name| tables.symbols.has(name));
        tables.elf.sections = Vec::new();
        Some(tables)
    }

    pub(crate) fn instruction_set(&self) -> Option<InstructionSet> {
        match (ARM64, self.elf.machine) {
            (true, EM_AARCH64) | (false, EM_X86_64) => Some(InstructionSet::NATIVE),
            (false, EM_386) => Some(InstructionSet::X86),
            _ => None,
        }
    }

    fn holes(&self) -> Vec<Range<u64>> {
        let fdes = self.call_frames.iter().flat_map(CallFrames::fdes).map(|fde| fde.extent.clone());
        // Go's linker lists C functions in its table too, but without their frame sizes.
        let go = self.go.iter().flat_map(GoTable::functions).filter(|it| it.frame_size().is_some());
        let covered = fdes.chain(go.map(|function| function.extent)).collect();
        uncovered::ranges(&self.elf, covered, |hole| !self.symbols.starting_in(hole).is_empty())
    }

    /// A function without a size ends with its FDE, or with the code that has none.
    fn measure_labels(&mut self, holes: &[Range<u64>]) {
        self.symbols.measure_labels(|address| {
            let fde = self.call_frames.iter().find_map(|table| table.fde(address));
            Some(
                fde.map(|fde| &fde.extent)
                    .or_else(|| holes.iter().find(|hole| hole.contains(&address)))?
                    .end,
            )
        });
    }

    /// Returns where functions are known to begin in these ranges.
    fn entries(&self, ranges: &[Range<u64>]) -> Vec<u64> {
        let named =
            ranges.iter().flat_map(|range| self.symbols.starting_in(range)).map(|it| it.address);
        // The cold part of a function is jumped to, with a frame on the stack.
        let is_cold = |&address: &u64| {
            self.symbols
                .find(address)
                .is_some_and(|it| it.1.windows(5).any(|part| part == b".cold"))
        };
        let in_go_table =
            self.go.iter().flat_map(GoTable::functions).map(|function| function.extent.start);
        named
            .filter(|address| !is_cold(address))
            .chain(in_go_table)
            .chain([self.elf.entry])
            .collect()
    }

    /// `is_caller` means that `offset` is the byte before a return address.
    pub(crate) fn code(&self, offset: FileOffset, is_caller: bool) -> Code {
        let address = self.elf.code_address(offset);
        let Some(mut site) = address else {
            return Code {
                function: None,
                address,
                rule: Rule::Stop(CutReason::Unreadable),
                is_in_runtime: false,
            };
        };
        let ip = site.saturating_add(is_caller.into());
        if is_caller && self.is_returned_to(ip) {
            site = ip;
        }
        let rule = self.rule(site, ip).unwrap_or(Rule::Stop(CutReason::NoUnwindTable));
        // A handler returns to the very first byte of its trampoline.
        let is_trampoline =
            matches!(rule, Rule::SignalReturn | Rule::Layout(Layout { interrupted: true, .. }));
        let function = self.function(if is_trampoline { ip } else { site });
        Code { function, address, rule, is_in_runtime: self.has_runtime }
    }

    /// Returns `name`, or `name+0x40` within a variable that is large enough to hold several locks.
    pub(crate) fn variable(
        &self,
        (start, offset): (Address, FileOffset),
        at: Address,
    ) -> Option<Name> {
        const LARGEST_LOCK: u32 = 56;
        let address = at.0.wrapping_sub(self.elf.load_bias(start, offset)?);
        let (symbol, name) = self.symbols.variable(address)?;
        Some(match address - symbol.address {
            inside @ 1.. if symbol.size > LARGEST_LOCK => {
                format!("{}+{inside:#x}", demangle(name)).into()
            }
            _ => demangle(name).into(),
        })
    }

    /// Returns whether `ip` begins a function that is returned to without having made a call.
    fn is_returned_to(&self, ip: u64) -> bool {
        let is_trampoline = |table: &CallFrames| {
            table.fde(ip).is_some_and(|fde| fde.extent.start == ip)
                && table.row(ip).is_some_and(|row| row.is_signal_return)
        };
        let in_go = self.go.as_ref().and_then(|table| table.function(ip));
        in_go.is_some_and(|function| go::is_returned_to(&function))
            || self.call_frames.iter().any(is_trampoline)
    }

    fn function(&self, address: u64) -> Option<Name> {
        if let Some(function) = self.go.as_ref().and_then(|go| go.function(address))
            && !function.name.is_empty()
        {
            return Some(text::from_bytes(function.name).into());
        }
        let Some(stub) = self.plt.stub(address) else {
            return Some(demangle(self.symbols.find(address)?.1).into());
        };
        let callee = match stub.callee {
            Callee::Named(name) => self.symbols.dynamic_name(name)?,
            Callee::Resolved(resolver) => self.symbols.find(resolver)?.1,
        };
        Some(format!("{}@plt", demangle(callee)).into())
    }

    fn rule(&self, site: u64, ip: u64) -> Option<Rule> {
        let uncovered = self.uncovered.as_ref()?;
        // arm64's vdso has no unwind table for its signal trampoline.
        if ARM64 && self.symbols.find(ip).is_some_and(|(_, name)| name == b"__kernel_rt_sigreturn")
        {
            return Some(Rule::SignalReturn);
        }
        let is_narrow = uncovered.set == InstructionSet::X86;
        let by_go = self.go.as_ref().and_then(|table| go::rule(&table.function(site)?));
        let by_cfi = || self.call_frames.iter().find_map(|table| cfi::rule(table, site, is_narrow));
        // lld and arm64's linkers write no unwind table for the PLT. An x86-64 stub pushes a word
        // after its first instruction, the first time that it is called.
        let stub =
            self.plt.stub(site).filter(|stub| ARM64 || !is_narrow && site - stub.extent.start <= 6);
        let by_stub = || stub.map(|_| Rule::Inferred(Layout::ENTRY));
        let is_function = |address| {
            let begins = |table: &CallFrames| {
                table.fde(address).is_some_and(|fde| fde.extent.start == address)
            };
            self.plt.stub(address).is_some() || self.call_frames.iter().any(begins)
        };
        by_go
            .or_else(by_cfi)
            .or_else(by_stub)
            .or_else(|| Some(infer::rule(uncovered, ip, ip != site, &is_function)))
    }

    /// Returns how much memory the tables take.
    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(self.elf.segments.as_slice())
            + self.symbols.heap_bytes()
            + self.plt.heap_bytes()
            + self.call_frames.iter().map(CallFrames::heap_bytes).sum::<usize>()
            + self.go.as_ref().map_or(0, GoTable::heap_bytes)
            + self.uncovered.as_ref().map_or(0, MachineCode::heap_bytes)
    }
}
