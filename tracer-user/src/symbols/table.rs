//! A file's functions, by address. Names stay in the file until one is asked for.

use std::fs::File;

use super::elf::{self, Elf, Symbol};

/// With 24 bytes each, 48 MiB for one file.
const MAX_FUNCTIONS: usize = 2 << 20;
/// How many aliases and nested symbols are looked through.
const MAX_OVERLAP: usize = 64;

pub struct Table {
    symbols: Vec<Symbol>,
}

impl Table {
    pub fn read(file: &File, elf: &Elf) -> Self {
        let mut symbols = Vec::new();
        elf.symbols(file, |symbol| {
            if symbol.is_code() && symbol.size > 0 && symbols.len() < MAX_FUNCTIONS {
                symbols.push(symbol);
            }
        });
        symbols.sort_unstable_by_key(|symbol| (symbol.address, !symbol.local, symbol.name));
        symbols.shrink_to_fit();
        Self { symbols }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.symbols.as_slice())
    }

    /// The raw name of the innermost function around `address`.
    pub fn name(&self, file: &File, address: u64) -> Option<Vec<u8>> {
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
            .filter_map(|symbol| Some((symbol.local, elf::name(file, symbol)?)))
            .min_by(|(a_local, a), (b_local, b)| {
                (a_local, obscurity(a)).cmp(&(b_local, obscurity(b)))
            })
            .map(|(_, name)| name)
    }
}

/// Orders aliases with the one that programmers write first: `malloc` before `__libc_malloc`.
pub fn obscurity(name: &[u8]) -> (usize, usize, &[u8]) {
    (name.iter().take_while(|&&byte| byte == b'_').count(), name.len(), name)
}
