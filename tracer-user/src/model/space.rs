//! A process's executable mappings.

use crate::symbols::{Address, FileOffset, ModuleId, ModuleInfo};

#[derive(Clone)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub module: ModuleId,
    pub info: ModuleInfo,
    /// It is memory that a JIT may write code to.
    pub generated: bool,
}

/// In order, without overlap. The kernel reports no unmapping, so a mapping stays until another one
/// takes its place; no code runs there meanwhile.
#[derive(Clone, Default)]
pub struct Space(Vec<Mapping>);

impl Space {
    pub fn mappings(&self) -> &[Mapping] {
        &self.0
    }

    pub fn insert(&mut self, new: Mapping) {
        let first = self.0.partition_point(|old| old.end <= new.start);
        let last = self.0.partition_point(|old| old.start < new.end);
        let covered = self.0.get(first..last).unwrap_or_default();
        let before = covered.first().filter(|old| old.start < new.start);
        let before = before.map(|old| Mapping { end: new.start, ..old.clone() });
        let after = covered.last().filter(|old| old.end > new.end).map(|old| Mapping {
            start: new.end,
            file_offset: old.file_offset.wrapping_add(new.end - old.start),
            ..old.clone()
        });
        self.0.splice(first..last.max(first), before.into_iter().chain([new]).chain(after));
    }

    pub fn find(&self, Address(address): Address) -> Option<(&Mapping, FileOffset)> {
        let mapping = self.0.get(self.0.partition_point(|mapping| mapping.end <= address))?;
        let inside = address.checked_sub(mapping.start)?;
        Some((mapping, FileOffset(mapping.file_offset.wrapping_add(inside))))
    }
}
