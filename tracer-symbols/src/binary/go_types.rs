//! Reads the layout of the structures of Go's runtime, from the descriptions of types that reflection
//! uses. Stripping does not remove them.

use super::go_runtime;
use super::static_data::StaticData;
use crate::binary::elf;

/// A field is described by three words: its name, its type and its offset.
const FIELD_BYTES: u64 = 24;
/// What is particular to a kind of type follows so many bytes that all types have.
const TYPE_BYTES: u64 = 48;
const MAX_FIELDS: u64 = 256;

struct Field {
    name: Vec<u8>,
    kind: u64,
    offset: u64,
}

pub(crate) struct GoStruct<'a> {
    data: StaticData<'a>,
    fields: Vec<Field>,
}

impl<'a> GoStruct<'a> {
    /// Returns `runtime.g`. Nothing leads to its type, but one of its fields can be recognised, and
    /// another points at `runtime.m`, which points back.
    pub(crate) fn goroutine(data: StaticData<'a>) -> Option<Self> {
        let (id, _) = go_runtime::goid_field(data)?;
        let earlier =
            (1..MAX_FIELDS).map_while(|count| field(data, id.checked_sub(count * FIELD_BYTES)?));
        Self { data, fields: earlier.take_while(|it| it.offset != 0).collect() }
            .target("m")?
            .target("g0")
    }

    fn read(data: StaticData<'a>, kind: u64) -> Option<Self> {
        // The slice of fields follows the name of the package.
        let first = data.pointer(kind.checked_add(TYPE_BYTES + 8)?)?;
        let count = data.pointer(kind.checked_add(TYPE_BYTES + 16)?)?.min(MAX_FIELDS);
        let fields = (0..count).map(|index| field(data, first.checked_add(index * FIELD_BYTES)?));
        Some(Self { data, fields: fields.collect::<Option<_>>()? })
    }

    fn named(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name.as_bytes())
    }

    pub(crate) fn offset(&self, name: &str) -> Option<u16> {
        self.named(name)?.offset.try_into().ok()
    }

    /// Returns the structure that a field is.
    pub(crate) fn member(&self, name: &str) -> Option<Self> {
        Self::read(self.data, self.named(name)?.kind)
    }

    /// Returns the structure at which a field points.
    pub(crate) fn target(&self, name: &str) -> Option<Self> {
        Self::read(self.data, self.data.pointer(self.named(name)?.kind.checked_add(TYPE_BYTES)?)?)
    }
}

fn field(data: StaticData, address: u64) -> Option<Field> {
    let word = |index: u64| data.pointer(address.checked_add(8 * index)?);
    // A name is a byte of flags, a length and the letters.
    let name = word(0)?;
    let [_, len] = data.elf.read_loaded(data.file, name)?;
    let letters = name.checked_add(2)?..name.checked_add(2 + u64::from(len))?;
    let name = elf::read_at(data.file, data.elf.locate(&letters)?.0.0, len.into())?;
    Some(Field { name, kind: word(1)?, offset: word(2)? })
}
