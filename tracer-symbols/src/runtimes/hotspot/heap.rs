//! How objects are laid out in the Java heap.

use super::structs::Structs;
use super::vm;
use crate::runtimes::Memory;

pub(super) struct Heap {
    /// The base and the shift of 32-bit references, if those are used.
    pub compression: Option<(u64, u32)>,
    pub array_length: u64,
    pub array_data: u64,
}

impl Heap {
    pub(super) fn read(structs: &Structs, major: u32, memory: &mut dyn Memory) -> Option<Self> {
        let mut is_on = |name| vm::flag(structs, name, memory) == Some(true);
        let is_compressed = is_on("UseCompressedOops");
        let array_length: u64 = if is_on("UseCompactObjectHeaders") {
            8
        } else if is_on("UseCompressedClassPointers") {
            12
        } else {
            16
        };
        let alignment = if major >= 23 { 4 } else { 8 };
        let base = structs.variable(&[
            "CompressedOops::_base",
            "CompressedOops::_narrow_oop._base",
            "Universe::_narrow_oop._base",
        ]);
        let shift = structs.variable(&[
            "CompressedOops::_shift",
            "CompressedOops::_narrow_oop._shift",
            "Universe::_narrow_oop._shift",
        ]);
        let compression = (memory.get(base.ok()?)?, memory.get(shift.ok()?)?);
        Some(Self {
            compression: is_compressed.then_some(compression),
            array_length,
            array_data: (array_length + 4).next_multiple_of(alignment),
        })
    }

    pub(super) fn reference(
        &self,
        object: u64,
        offset: u64,
        memory: &mut dyn Memory,
    ) -> Option<u64> {
        let address = object.wrapping_add(offset);
        let Some((base, shift)) = self.compression else { return memory.get(address) };
        base.checked_add(u64::from(memory.get::<u32>(address)?).checked_shl(shift)?)
    }
}
