//! Reads a binary's symbols together with their names, within a limit on memory.

use std::fs::File;

use anyhow::{Result, ensure};

use crate::binary::elf::{self, Elf, Symbol};

pub(crate) const MAX_NAME_BYTES: usize = 512 << 20;

/// A symbol and its mangled name.
pub(crate) type NamedSymbol = (Symbol, Vec<u8>);

/// Returns the symbols that `wanted` accepts, from a binary and perhaps its debug file.
pub(crate) fn read<'a>(
    files: impl Iterator<Item = (&'a File, &'a Elf)>,
    wanted: impl Fn(&Symbol) -> bool,
) -> Result<Vec<NamedSymbol>> {
    let mut symbols = Vec::new();
    let mut bytes = 0;
    for (file, elf) in files {
        elf.symbols(file, |symbol| {
            if wanted(&symbol)
                && bytes <= MAX_NAME_BYTES
                && let Some(name) = elf::name(file, &symbol)
            {
                bytes += name.len() + size_of::<NamedSymbol>();
                symbols.push((symbol, name));
            }
        });
    }
    ensure!(bytes <= MAX_NAME_BYTES, "its symbols take more than {} MiB", MAX_NAME_BYTES >> 20);
    Ok(symbols)
}
