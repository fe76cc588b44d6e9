//! A process's executable mappings.

use std::collections::BTreeMap;

use tracer_symbols::{Address, FileOffset, ModuleId, ModuleInfo};

#[derive(Clone)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub module: ModuleId,
    pub info: ModuleInfo,
    pub inode: u64,
    /// The mapping is anonymous memory, to which a JIT may write code.
    pub generated: bool,
}

/// The mappings by their end address, without overlap. The kernel reports no unmapping, so a
/// mapping stays until another takes its place; no code runs there meanwhile.
#[derive(Clone, Default)]
pub struct AddressSpace(BTreeMap<u64, Mapping>);

impl AddressSpace {
    /// Returns the mappings in order of address.
    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.0.values()
    }

    pub fn insert(&mut self, new: Mapping) {
        while let Some(old) =
            self.ending_after(new.start).filter(|old| old.start < new.end).cloned()
        {
            self.0.remove(&old.end);
            if old.start < new.start {
                self.0.insert(new.start, Mapping { end: new.start, ..old.clone() });
            }
            if old.end > new.end {
                let file_offset = old.file_offset.wrapping_add(new.end - old.start);
                self.0.insert(old.end, Mapping { start: new.end, file_offset, ..old });
            }
        }
        self.0.insert(new.end, new);
    }

    pub fn find(&self, Address(address): Address) -> Option<(&Mapping, FileOffset)> {
        let mapping = self.ending_after(address)?;
        let inside = address.checked_sub(mapping.start)?;
        Some((mapping, FileOffset(mapping.file_offset.wrapping_add(inside))))
    }

    /// Returns the mappings that have some of these addresses.
    pub fn overlapping(&self, start: u64, end: u64) -> impl Iterator<Item = &Mapping> {
        let later = self.0.range(start.saturating_add(1)..).map(|(_, mapping)| mapping);
        later.take_while(move |mapping| mapping.start < end)
    }

    /// Returns the last mapping that ends at or before the address.
    pub fn before(&self, address: u64) -> Option<&Mapping> {
        self.0.range(..=address).next_back().map(|(_, mapping)| mapping)
    }

    fn ending_after(&self, address: u64) -> Option<&Mapping> {
        self.0.range(address.checked_add(1)?..).next().map(|(_, mapping)| mapping)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn each_address_is_in_the_latest_mapping_over_it(
            spans in prop::collection::vec((0..40u64, 1..20u64), 0..12),
        ) {
            let (mut space, mut truth) = (AddressSpace::default(), [None; 64]);
            for (id, (start, size)) in (0..).zip(spans) {
                let (end, module, file_offset) = (start + size, ModuleId(id), 100 * id);
                let info = ModuleInfo { path: "/lib".into(), build_id: None };
                space.insert(Mapping { start, end, file_offset, module, info, inode: 0, generated: false });
                for at in start..end {
                    truth[at as usize] = Some((module, FileOffset(file_offset + at - start)));
                }
            }
            for (at, expected) in (0..).zip(truth) {
                let found = space.find(Address(at)).map(|(mapping, offset)| (mapping.module, offset));
                prop_assert_eq!(found, expected);
            }
            let covered: u64 = space.mappings().map(|it| it.end - it.start).sum();
            prop_assert_eq!(covered as usize, truth.iter().flatten().count());
        }
    }
}
