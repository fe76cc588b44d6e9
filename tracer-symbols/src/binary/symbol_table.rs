//! Looks up a binary's functions and variables by address, in its ELF symbol tables.

use std::fs::File;
use std::ops::Range;

use object::elf::{PT_LOAD, SHT_DYNSYM, STT_FUNC, STT_NOTYPE, STT_OBJECT};

use super::elf::{self, Elf, Symbol};

/// Each symbol takes 24 bytes, so this allows 48 MiB for one file.
const MAX_FUNCTIONS: usize = 2 << 20;
const MAX_VARIABLES: usize = 1 << 18;
const MAX_STRINGS: u64 = 128 << 20;
const MAX_LABELS: usize = 1 << 14;
const MAX_LABEL_BYTES: u64 = 4096;
/// A lookup examines at most this many aliases and nested symbols.
const MAX_OVERLAP: usize = 64;

#[derive(Default)]
pub(crate) struct SymbolTable {
    /// The `name` of each symbol is an offset into `strings`, not into the file.
    symbols: Vec<Symbol>,
    /// The symbols of a full table that may be functions and have no size yet.
    labels: Vec<Symbol>,
    /// The variables that can be written, and so can be locks.
    variables: Vec<Symbol>,
    strings: Vec<u8>,
    dynamic_bytes: usize,
}

impl SymbolTable {
    /// Adds the symbols of a binary, or of its debug file.
    pub(crate) fn add(&mut self, file: &File, elf: &Elf) {
        let mut copied = Vec::new();
        for (table, names) in elf.symbol_tables() {
            let start = self.strings.len() as u64;
            if names.size <= MAX_STRINGS - start
                && let Some(mut strings) = elf::read_at(file, names.offset, names.size)
            {
                if let Some(last) = strings.last_mut() {
                    *last = 0;
                }
                self.strings.append(&mut strings);
                copied.push((names, start));
                if start == 0 && table.kind == SHT_DYNSYM {
                    self.dynamic_bytes = self.strings.len();
                }
            }
        }
        let writable = elf.segments.iter().filter(|it| it.kind == PT_LOAD && it.writable);
        let data = writable.map(|segment| segment.address).min().unwrap_or(u64::MAX);
        elf.symbols(file, |symbol| {
            let name = copied.iter().find_map(|(names, start)| {
                Some(start + symbol.name.checked_sub(names.offset).filter(|&at| at < names.size)?)
            });
            let Some(name) =
                name.filter(|_| self.symbols.len() + self.labels.len() < MAX_FUNCTIONS)
            else {
                return;
            };
            let is_label = symbol.kind == STT_FUNC || symbol.kind == STT_NOTYPE && !symbol.local;
            if symbol.is_code() && symbol.size > 0 {
                self.symbols.push(Symbol { name, ..symbol });
            } else if is_label && symbol.defined && !elf.is_stripped() {
                self.labels.push(Symbol { name, ..symbol });
            } else if symbol.kind == STT_OBJECT
                && symbol.defined
                && symbol.size > 0
                && symbol.address >= data
                && self.variables.len() < MAX_VARIABLES
            {
                self.variables.push(Symbol { name, ..symbol });
            }
        });
        self.sort();
        self.variables.sort_unstable_by_key(|symbol| (symbol.address, !symbol.local, symbol.name));
        self.variables.shrink_to_fit();
        self.strings.shrink_to_fit();
    }

    fn sort(&mut self) {
        self.symbols.sort_unstable_by_key(|symbol| (symbol.address, !symbol.local, symbol.name));
        self.symbols.shrink_to_fit();
    }

    /// Gives sizes to the functions that hand-written assembly leaves without one. Each reaches to
    /// the next symbol, but not past what `end` returns for its address.
    pub(crate) fn measure_labels(&mut self, end: impl Fn(u64) -> Option<u64>) {
        let mut labels = std::mem::take(&mut self.labels);
        labels.retain(|label| self.find(label.address).is_none());
        labels.truncate(MAX_LABELS);
        labels.sort_unstable_by_key(|label| label.address);
        let next = |symbols: &[Symbol], address| {
            symbols
                .get(symbols.partition_point(|it| it.address <= address))
                .map_or(u64::MAX, |it| it.address)
        };
        let measured = labels.iter().filter_map(|label| {
            let end = end(label.address)?
                .min(next(&labels, label.address))
                .min(next(&self.symbols, label.address));
            Some(Symbol {
                size: end.checked_sub(label.address)?.min(MAX_LABEL_BYTES) as u32,
                ..*label
            })
        });
        let measured = Vec::from_iter(measured);
        self.symbols.extend(measured);
        self.sort();
    }

    pub(crate) fn starting_in(&self, range: &Range<u64>) -> &[Symbol] {
        let rest =
            &self.symbols[self.symbols.partition_point(|symbol| symbol.address < range.start)..];
        &rest[..rest.partition_point(|symbol| symbol.address < range.end)]
    }

    /// Returns the name at an offset in the binary's `.dynstr`, which is copied first.
    pub(crate) fn dynamic_name(&self, offset: u32) -> Option<&[u8]> {
        elf::unversioned(self.strings.get(..self.dynamic_bytes)?.get(offset as usize..)?)
    }

    /// Returns whether a function has exactly this mangled name.
    pub(crate) fn has(&self, name: &str) -> bool {
        let name = [name.as_bytes(), b"\0"].concat();
        let is_named = |symbol: &Symbol| self.strings[symbol.name as usize..].starts_with(&name);
        self.symbols.iter().any(is_named)
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(self.symbols.as_slice())
            + size_of_val(self.variables.as_slice())
            + self.strings.len()
    }

    /// Returns the variable that contains `address`, and its mangled name.
    pub(crate) fn variable(&self, address: u64) -> Option<(&Symbol, &[u8])> {
        let before = &self.variables[..self.variables.partition_point(|it| it.address <= address)];
        let symbol = before.last().filter(|symbol| symbol.extent().contains(&address))?;
        Some((symbol, elf::unversioned(self.strings.get(symbol.name as usize..)?)?))
    }

    /// Returns the innermost function that contains `address`, and its mangled name.
    pub(crate) fn find(&self, address: u64) -> Option<(&Symbol, &[u8])> {
        let before =
            self.symbols.get(..self.symbols.partition_point(|symbol| symbol.address <= address))?;
        let around = before
            .iter()
            .rev()
            .take(MAX_OVERLAP)
            .filter(|symbol| symbol.extent().contains(&address));
        let start = around.clone().next()?.address;
        around
            .take_while(|symbol| symbol.address == start)
            .filter_map(|symbol| {
                Some((symbol, elf::unversioned(self.strings.get(symbol.name as usize..)?)?))
            })
            .min_by_key(|&(symbol, name)| (symbol.local, alias_rank(name)))
    }
}

/// Returns a sort key that puts first the alias that programmers write: `malloc` before
/// `__libc_malloc`.
pub(crate) fn alias_rank(name: &[u8]) -> (usize, usize, &[u8]) {
    (name.iter().take_while(|&&byte| byte == b'_').count(), name.len(), name)
}
