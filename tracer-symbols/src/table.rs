//! A file's functions, by address.

use std::fs::File;

use super::elf::{self, Elf, Symbol};

/// With 24 bytes each, 48 MiB for one file.
const MAX_FUNCTIONS: usize = 2 << 20;
const MAX_STRINGS: u64 = 128 << 20;
/// How many aliases and nested symbols are looked through.
const MAX_OVERLAP: usize = 64;

#[derive(Default)]
pub struct Table {
    /// Their names are offsets into `strings`.
    symbols: Vec<Symbol>,
    strings: Vec<u8>,
}

impl Table {
    /// Adds the symbols of the file, or of one that holds its debug info.
    pub fn add(&mut self, file: &File, elf: &Elf) {
        let mut copied = Vec::new();
        for (_, names) in elf.symbol_tables() {
            let start = self.strings.len() as u64;
            if names.size <= MAX_STRINGS - start
                && let Some(mut strings) = elf::read_at(file, names.offset, names.size)
            {
                if let Some(last) = strings.last_mut() {
                    *last = 0;
                }
                self.strings.append(&mut strings);
                copied.push((names, start));
            }
        }
        elf.symbols(file, |symbol| {
            let name = copied.iter().find_map(|(names, start)| {
                Some(start + symbol.name.checked_sub(names.offset).filter(|&at| at < names.size)?)
            });
            if let Some(name) = name
                && symbol.is_code()
                && symbol.size > 0
                && self.symbols.len() < MAX_FUNCTIONS
            {
                self.symbols.push(Symbol { name, ..symbol });
            }
        });
        self.symbols.sort_unstable_by_key(|symbol| (symbol.address, !symbol.local, symbol.name));
        self.symbols.shrink_to_fit();
        self.strings.shrink_to_fit();
    }

    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.symbols.as_slice()) + self.strings.len()
    }

    /// The innermost function around `address`, and its raw name.
    pub fn find(&self, address: u64) -> Option<(&Symbol, &[u8])> {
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
            .min_by_key(|&(symbol, name)| (symbol.local, obscurity(name)))
    }
}

/// Orders aliases with the one that programmers write first: `malloc` before `__libc_malloc`.
pub fn obscurity(name: &[u8]) -> (usize, usize, &[u8]) {
    (name.iter().take_while(|&&byte| byte == b'_').count(), name.len(), name)
}
