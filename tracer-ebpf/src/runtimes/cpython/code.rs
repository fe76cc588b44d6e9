//! Finds the key of a frame's code object, in as few reads as will prove it.

use tracer_common::runtimes::cpython::{Layout, NO_KEY};

use super::read::fetch;
use super::{define, hash};
use crate::kernel::{self, SharedWord, StackBuffer, UserMemory, read_opaque};

/// Sets the walk's key for its code object. Returns false if that is something else.
#[inline(never)]
pub fn identify<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
) -> bool {
    let walk = &mut buffer.python;
    let recent = &walk.recent[slot(walk.code)];
    if recent[0] == walk.code {
        walk.key = recent[1];
        return true;
    }
    walk.key = NO_KEY;
    if fetch(buffer, memory, buffer.python.code, layout.code_size) {
        // A program that embeds the interpreter can have its own copy of the type, by a relocation.
        let name = |of: u64| memory.word(of + u64::from(layout.type_name));
        let found = buffer.python.block.word(layout.object_type);
        if found != layout.code_type && name(found) != name(layout.code_type) {
            return false;
        }
        buffer.python.serial = serial(buffer, memory, layout);
        buffer.python.key = recall(buffer.python.serial).unwrap_or(NO_KEY);
        if read_opaque(&buffer.python.key) == NO_KEY && hash::parts(buffer, memory, layout) {
            buffer.python.key = layout.key(&buffer.python.definition, &buffer.python.digests);
            if define::once(buffer, memory) {
                remember(buffer.python.serial, buffer.python.key);
            } else {
                buffer.python.is_lacking = 1;
            }
        }
    }
    let walk = &mut buffer.python;
    walk.is_lacking |= u64::from(read_opaque(&walk.key) == NO_KEY);
    walk.recent[slot(walk.code)] = [walk.code, walk.key];
    true
}

#[inline(always)]
fn slot(code: u64) -> usize {
    (code.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 61) as usize
}

/// Returns a hash that only the code object in the block has, and only in this series. It is 0 if the
/// object has no number, since another could then have all the same fields.
#[inline(always)]
fn serial<const OTHER: bool>(
    buffer: &StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
) -> u64 {
    let walk = &buffer.python;
    let number = u64::from(walk.block.from(layout.code_version) as u32);
    if layout.code_version == 0 || number == 0 {
        return 0;
    }
    let process = u64::from(memory.0.leader().global_tid());
    let mut hash = layout.mix(process << 32 | number, walk.code);
    hash = layout.mix(hash, walk.series);
    hash = layout.mix(hash, walk.interpreter);
    layout.mix(hash, walk.block.word(layout.code_file))
}

/// One note holds a key, and a second proves that the first is about this serial.
#[inline(always)]
fn recall(serial: u64) -> Option<u64> {
    let key = kernel::runtime_note(Some(serial).filter(|&it| it != 0)?)?.read();
    (kernel::runtime_note(!serial)?.read() == key.wrapping_add(serial)).then_some(key)
}

#[inline(always)]
fn remember(serial: u64, key: u64) {
    if serial != 0
        && let Some(note) = kernel::runtime_note(serial)
    {
        note.write(key);
        if let Some(proof) = kernel::runtime_note(!serial) {
            proof.write(key.wrapping_add(serial));
        }
    }
}
