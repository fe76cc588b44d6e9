//! The file of a runtime, while it is examined.

use std::fs::File;

use rustc_hash::FxHashMap;

use crate::binary::elf::{self, Elf, Symbol};

const MAX_NAME_BYTES: u64 = 64 << 20;

pub(crate) struct Binary<'a> {
    pub file: &'a File,
    pub elf: Elf,
    /// The symbols that the file exports.
    exported: FxHashMap<Vec<u8>, Symbol>,
}

impl<'a> Binary<'a> {
    pub(crate) fn read(file: &'a File) -> Option<Self> {
        let elf = Elf::read(file)?;
        let (table, names) = elf.symbol_tables().next()?;
        let strings = elf::read_at(file, names.offset, names.size.min(MAX_NAME_BYTES))?;
        let mut exported = FxHashMap::default();
        let mut name_bytes = 0;
        elf.symbols_of(file, table, names, &mut |symbol| {
            let name =
                strings.get((symbol.name - names.offset) as usize..).and_then(elf::unversioned);
            // Names can overlap in the file, so their total is bounded too.
            if let Some(name) = name.filter(|_| symbol.defined && name_bytes < MAX_NAME_BYTES) {
                name_bytes += name.len() as u64;
                exported.insert(name.to_vec(), symbol);
            }
        });
        Some(Self { file, elf, exported })
    }

    /// Looks in `.dynsym`, or in `.symtab` if the file is linked statically.
    pub(crate) fn symbol(&self, name: &str) -> Option<Symbol> {
        self.exported.get(name.as_bytes()).copied()
    }
}
