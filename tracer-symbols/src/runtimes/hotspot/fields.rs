//! Finds a field of a Java class, whose offset the JVM chooses as it loads the class.

use super::methods;
use super::offsets::Offsets;
use super::stream::Stream;
use super::structs::Structs;
use crate::runtimes::Memory;

const MAX_TABLE_BYTES: u64 = 16 << 10;

/// Returns the offset of the field `wanted` in the instances of the `InstanceKlass` at `class`.
pub(super) fn offset(
    structs: &Structs,
    offsets: &Offsets,
    class: u64,
    wanted: &str,
    memory: &mut dyn Memory,
) -> Option<u64> {
    let field = |names| structs.field(names).ok();
    let pool = field(&["InstanceKlass::_constants"])?.get(memory, class)?;
    let stream = field(&["InstanceKlass::_fieldinfo_stream"]);
    let array = stream.or(field(&["InstanceKlass::_fields"]))?.get(memory, class)?;
    let length = field(&["Array<int>::_length"])?.get(memory, array)?;
    let size = length.checked_mul(if stream.is_some() { 1 } else { 2 })?.min(MAX_TABLE_BYTES);
    let bytes = &memory.bytes(field(&["Array<u1>::_data"])?.at(array), size as usize)?;
    let fields = match stream {
        Some(_) => from_stream(Stream { bytes, encoding: offsets.encoding })?,
        None => from_rows(bytes),
    };
    fields.into_iter().find_map(|(name, offset)| {
        let name = methods::constant_text(&offsets.method, pool, name.into(), memory)?;
        (name == wanted).then_some(offset.into())
    })
}

/// Returns each field's index of its name, and its offset. Up to JDK 20 a field has six 16-bit numbers,
/// of which the last two are the offset and a tag of two bits.
fn from_rows(bytes: &[u8]) -> Vec<(u32, u32)> {
    let field = |&[_, _, a, b, _, _, _, _, c, d, e, f]: &[u8; 12]| {
        (u16::from_le_bytes([a, b]).into(), u32::from_le_bytes([c, d, e, f]) >> 2)
    };
    bytes.as_chunks().0.iter().map(field).collect()
}

/// From JDK 21 a field has five numbers, and one more for each of three flags in the fifth.
fn from_stream(mut stream: Stream) -> Option<Vec<(u32, u32)>> {
    const OPTIONAL: u32 = 0b10101;
    let declared = stream.unsigned()?;
    let _injected = stream.unsigned()?;
    let field = |_| {
        let [name, _signature, offset, _access, flags] = [(); 5].map(|()| stream.unsigned());
        (0..(flags? & OPTIONAL).count_ones()).try_for_each(|_| stream.unsigned().map(drop))?;
        name.zip(offset)
    };
    (0..declared).map(field).collect()
}
