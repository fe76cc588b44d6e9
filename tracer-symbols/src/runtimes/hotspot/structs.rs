//! Reads `gHotSpotVMStructs` and `gHotSpotVMTypes`, in which the JVM describes its own structures.
//!
//! They are read from the process and not from the file, since constructors fill parts of them in.

use std::collections::HashMap;

use tracer_format::text;

use crate::runtimes::{Binary, Memory};

const MAX_ROWS: u64 = 8192;
const MAX_STRING: usize = 128;
const MAX_OFFSET: u64 = 1 << 16;
const PAGE: u64 = 4096;

/// The variables that lead to the two tables, and those that give the layout of their rows.
const EXPORTED: [&str; 11] = [
    "gHotSpotVMStructs",
    "gHotSpotVMStructEntryArrayStride",
    "gHotSpotVMStructEntryTypeNameOffset",
    "gHotSpotVMStructEntryFieldNameOffset",
    "gHotSpotVMStructEntryTypeStringOffset",
    "gHotSpotVMStructEntryOffsetOffset",
    "gHotSpotVMStructEntryAddressOffset",
    "gHotSpotVMTypes",
    "gHotSpotVMTypeEntryArrayStride",
    "gHotSpotVMTypeEntryTypeNameOffset",
    "gHotSpotVMTypeEntrySizeOffset",
];

/// The addresses of [`EXPORTED`].
#[derive(Clone, Copy)]
pub(super) struct Exports(pub [u64; EXPORTED.len()]);

impl Exports {
    pub(super) fn of(binary: &Binary) -> Option<Self> {
        let addresses = EXPORTED.iter().map(|name| Some(binary.symbol(name)?.address));
        addresses.collect::<Option<Vec<_>>>()?.try_into().ok().map(Self)
    }

    pub(super) fn moved_by(self, bias: u64) -> Self {
        Self(self.0.map(|address| address.wrapping_add(bias)))
    }

    pub(super) fn values(self, memory: &mut dyn Memory) -> Option<[u64; EXPORTED.len()]> {
        let values = self.0.iter().map(|&address| memory.get(address));
        values.collect::<Option<Vec<_>>>()?.try_into().ok()
    }
}

/// A field of a C++ class. Releases change the types of fields, so its type is taken from the table.
#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    pub offset: u64,
    width: Width,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Width {
    Pointer,
    Int,
    Short,
    UnsignedShort,
    Byte,
}

impl Width {
    fn of(type_name: &str) -> Self {
        match type_name {
            "u2" | "unsigned short" => Self::UnsignedShort,
            "int16_t" => Self::Short,
            "bool" => Self::Byte,
            "" | "address" => Self::Pointer,
            _ if type_name.contains('*') => Self::Pointer,
            _ => Self::Int,
        }
    }
}

impl Field {
    /// Returns where the field is in the object at `object`.
    pub(super) fn at(self, object: u64) -> u64 {
        object.wrapping_add(self.offset)
    }

    /// Returns the field's value. A signed one is extended.
    pub(super) fn get(self, memory: &mut dyn Memory, object: u64) -> Option<u64> {
        let address = self.at(object);
        match self.width {
            Width::Pointer => memory.get(address),
            Width::Int => memory.get::<i32>(address).map(|value| value as u64),
            Width::Short => memory.get::<i16>(address).map(|value| value as u64),
            Width::UnsignedShort => memory.get::<u16>(address).map(u64::from),
            Width::Byte => memory.get::<u8>(address).map(u64::from),
        }
    }

    /// Returns the address that the field holds, either as a pointer or as an offset from `base`.
    pub(super) fn locate(self, memory: &mut dyn Memory, object: u64, base: u64) -> Option<u64> {
        let value = self.get(memory, object)?;
        Some(if self.width == Width::Pointer { value } else { base.wrapping_add(value) })
    }
}

/// A lookup takes all the names that releases have given to one thing. Its error is the first name.
pub(super) type Names = &'static [&'static str];

#[derive(Default)]
pub(super) struct Structs {
    fields: HashMap<String, Field>,
    statics: HashMap<String, u64>,
    sizes: HashMap<String, u64>,
    /// Where each offset and address was read, and what was read there.
    sources: (Vec<u64>, Vec<Option<u64>>),
}

impl Structs {
    pub(super) fn read(exports: Exports, memory: &mut dyn Memory) -> Option<Self> {
        let [fields, stride, class, name, type_name, offset, address, rest @ ..] =
            exports.values(memory)?;
        let mut structs = Self::default();
        for (row, class) in rows(memory, fields, stride, class)? {
            let mut string = |column| string_at(memory, row.wrapping_add(column));
            let name = format!("{class}::{}", string(name)?);
            let width = Width::of(&string(type_name).unwrap_or_default());
            let columns = [offset, address].map(|column| row.wrapping_add(column));
            let values = columns.map(|column| memory.get::<u64>(column));
            structs.sources.0.extend(columns);
            structs.sources.1.extend(values);
            match (values[0]?, values[1]?) {
                (offset @ ..MAX_OFFSET, 0) => {
                    _ = structs.fields.insert(name, Field { offset, width });
                }
                (_, address) => _ = structs.statics.insert(name, address),
            }
        }
        let [types, stride, name, size] = rest;
        for (row, name) in rows(memory, types, stride, name)? {
            structs.sizes.insert(name, memory.get::<u64>(row.wrapping_add(size))?.min(MAX_OFFSET));
        }
        Some(structs)
    }

    /// Returns false if the table was read while its constructor ran.
    pub(super) fn is_unchanged(&self, memory: &mut dyn Memory) -> bool {
        memory.read_now(&self.sources.0).is_some_and(|values| values == self.sources.1)
    }

    pub(super) fn field(&self, names: Names) -> Result<Field, &'static str> {
        first(&self.fields, names)
    }

    /// Returns the address of a static variable.
    pub(super) fn variable(&self, names: Names) -> Result<u64, &'static str> {
        first(&self.statics, names)
    }

    pub(super) fn size(&self, names: Names) -> Result<u64, &'static str> {
        first(&self.sizes, names)
    }
}

fn first<T: Copy>(table: &HashMap<String, T>, names: Names) -> Result<T, &'static str> {
    names.iter().find_map(|name| table.get(*name).copied()).ok_or(names[0])
}

/// Returns each row's address and name. A table ends with a row that has no name.
fn rows(memory: &mut dyn Memory, table: u64, stride: u64, name: u64) -> Option<Vec<(u64, String)>> {
    let mut rows = Vec::new();
    for row in (0..MAX_ROWS).map(|index| table.wrapping_add(index.wrapping_mul(stride))) {
        match memory.get(row.wrapping_add(name))? {
            0 => return Some(rows),
            pointer => rows.push((row, c_string(memory, pointer)?)),
        }
    }
    None
}

/// Reads the C string to which the word at `address` points.
pub(super) fn string_at(memory: &mut dyn Memory, address: u64) -> Option<String> {
    let pointer = memory.get(address).filter(|&pointer| pointer != 0)?;
    c_string(memory, pointer)
}

/// Reads at most [`MAX_STRING`] bytes of a C string.
pub(super) fn c_string(memory: &mut dyn Memory, address: u64) -> Option<String> {
    let mut bytes = [0; MAX_STRING];
    // The next page need not be mapped if the string ends on this one.
    let (near, far) = bytes.split_at_mut(MAX_STRING.min((PAGE - address % PAGE) as usize));
    memory.read(address, near)?;
    if !near.contains(&0) {
        memory.read(address.checked_add(near.len() as u64)?, far)?;
    }
    Some(text::from_bytes(text::until_nul(&bytes)))
}
