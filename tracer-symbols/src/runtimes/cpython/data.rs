//! Splits the words that the eBPF programs send of a thread's frames.

use tracer_common::runtimes::cpython::{Definition, item};

use super::code::RawCode;

pub(super) enum Item<'a> {
    Frame { code: u64, index: u64, key: u64 },
    Entry { address: u64 },
    Withdrawn,
    Definition(RawCode<&'a [u8]>),
    End { why: u64, gil: u64 },
}

pub(super) fn items(mut words: &[u64]) -> impl Iterator<Item = Item<'_>> {
    std::iter::from_fn(move || next(&mut words))
}

/// Returns the id of the process, which is in the last item.
pub(super) fn process(words: &[u64]) -> u32 {
    words.last_chunk().map_or(0, |&[end, _gil]| item::split_end(end).1)
}

fn next<'a>(words: &mut &'a [u64]) -> Option<Item<'a>> {
    let first = *words.split_off_first()?;
    let rest = first >> item::BITS;
    Some(match first % (1 << item::BITS) {
        item::FRAME => {
            let (code, index) = item::split_frame(rest);
            Item::Frame { code, index, key: *words.split_off_first()? }
        }
        _ if first == item::WITHDRAWN => Item::Withdrawn,
        item::ENTRY => Item::Entry { address: rest },
        item::DEFINITION => {
            let mut take = |len: u32| {
                let taken = words.split_off(..len.div_ceil(8) as usize)?;
                Some(&bytemuck::cast_slice::<u64, u8>(taken)[..len as usize])
            };
            let definition: Definition =
                *bytemuck::from_bytes(take(size_of::<Definition>() as u32)?);
            Item::Definition(RawCode {
                definition,
                name: take(definition.name.len)?,
                file: take(definition.file.len)?,
                table: take(definition.sent_table)?,
            })
        }
        _ => Item::End { why: item::split_end(first).0, gil: *words.split_off_first()? },
    })
}
