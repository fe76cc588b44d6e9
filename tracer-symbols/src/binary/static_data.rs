//! Reads a binary's initialised data by address, as it is once the loader has relocated it.

use std::fs::File;

use super::dynamic::Relocation;
use super::elf::Elf;

#[derive(Clone, Copy)]
pub(crate) struct StaticData<'a> {
    pub file: &'a File,
    pub elf: &'a Elf,
    /// The relocations, sorted by address.
    pub relocations: &'a [Relocation],
}

impl StaticData<'_> {
    /// Returns the pointer stored at `address`. Relocations come first, since lld writes the value
    /// only there and not in the data.
    pub(crate) fn pointer(self, address: u64) -> Option<u64> {
        match self.relocations.binary_search_by_key(&address, |each| each.address) {
            Ok(index) => self.relocations.get(index).map(|each| each.value),
            Err(_) => self.elf.read_loaded(self.file, address).map(u64::from_le_bytes),
        }
    }
}
