//! Computes the key of a frame's code object, and sends its definition if the key is new.
//!
//! By the time that the recorder sees a stack, a module's code has been freed and a short process has
//! gone. So names are copied here, and the recorder reads memory only for what did not fit.

use tracer_common::runtimes::cpython::{
    Block, Definition, Layout, MAX_HASHED_TABLE, NO_KEY, Part, item,
};

use super::read::fetch;
use crate::kernel::{self, PAGE, SharedWord, StackBuffer, UserMemory, read_opaque};

/// Of a longer line table, only the hashed part is sent.
const MAX_SENT_TABLE: usize = 32 << 10;
/// A definition is sent again every 2^31 ns, since its record may have been lost or forgotten.
const RESEND_BITS: u32 = 31;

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
        if read_parts(buffer, memory, layout) {
            buffer.python.key = layout.key(&buffer.python.definition, &buffer.python.digests);
            define_if_new(buffer, memory);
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

/// Finds and hashes the parts of the code object in the block.
#[inline(always)]
fn read_parts<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
) -> bool {
    let walk = &mut buffer.python;
    walk.definition.first_line = walk.block.from(layout.code_first_line) as u32;
    walk.definition.name.address = walk.block.word(layout.code_name);
    let table = walk.block.word(layout.code_table);
    let mut len = [0; 8];
    if !memory.read(&mut len, table + u64::from(layout.bytes_len)) {
        return false;
    }
    walk.definition.table = layout.table(table, u64::from_ne_bytes(len));

    let file = walk.block.word(layout.code_file);
    if file != walk.file || file == 0 {
        walk.file = 0;
        walk.part.address = file;
        if !hash_text(buffer, memory, layout) {
            return false;
        }
        let walk = &mut buffer.python;
        (walk.file, walk.definition.file, walk.digests[1]) = (file, walk.part, walk.hash);
    }
    buffer.python.part.address = buffer.python.definition.name.address;
    if !hash_text(buffer, memory, layout) {
        return false;
    }
    let walk = &mut buffer.python;
    (walk.definition.name, walk.digests[0]) = (walk.part, walk.hash);
    walk.part = walk.definition.table;
    walk.to_hash = walk.part.len.min(MAX_HASHED_TABLE as u32);
    let is_read = hash_part(buffer, memory, layout);
    buffer.python.digests[2] = buffer.python.hash;
    is_read
}

/// Replaces the walk's part, whose address is that of a string, with its characters, and hashes them.
#[inline(always)]
fn hash_text<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
) -> bool {
    if !fetch(buffer, memory, buffer.python.part.address, layout.ascii_size) {
        return false;
    }
    let walk = &mut buffer.python;
    walk.part = layout.text(read_opaque(&walk.part.address), &walk.block, |at| memory.word(at));
    walk.to_hash = walk.part.len;
    hash_part(buffer, memory, layout)
}

/// Hashes the first `to_hash` bytes of the walk's part.
#[inline(never)]
fn hash_part<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
) -> bool {
    let walk = &mut buffer.python;
    let Part { address, .. } = walk.part;
    (walk.hash, walk.hashed) = (walk.part.shape(), 0);
    // The last word is padded with zeros.
    walk.block.0[walk.to_hash as usize / 8 % Block::WORDS] = 0;
    if !fetch(buffer, memory, address, buffer.python.to_hash) {
        return false;
    }
    let walk = &mut buffer.python;
    kernel::repeat(Block::WORDS, || {
        let has_more = walk.hashed < walk.to_hash;
        if has_more {
            walk.hash = layout.mix(walk.hash, walk.block.word(walk.hashed));
            walk.hashed += 8;
        }
        has_more
    });
    true
}

#[inline(always)]
fn define_if_new<const OTHER: bool>(buffer: &mut StackBuffer, memory: UserMemory<OTHER>) {
    let Some(note) = kernel::runtime_note(buffer.python.key) else { return };
    if note.read() == buffer.python.key ^ buffer.python.now >> RESEND_BITS {
        return;
    }
    if define(buffer, memory) {
        note.write(buffer.python.key ^ buffer.python.now >> RESEND_BITS);
    } else {
        buffer.python.is_lacking = 1;
    }
}

/// Appends the definition, or nothing if it does not fit or cannot be read.
#[inline(always)]
fn define<const OTHER: bool>(buffer: &mut StackBuffer, memory: UserMemory<OTHER>) -> bool {
    const OVERHEAD: u64 = size_of::<Definition>() as u64 + 32;
    let walk = &mut buffer.python;
    let code = &mut walk.definition;
    let texts = buffer.len as u64 + OVERHEAD + u64::from(code.name.len + code.file.len);
    code.sent_table = code.table.len;
    if code.table.len as usize > MAX_SENT_TABLE || texts + u64::from(code.table.len) > walk.room {
        code.sent_table = code.table.len.min(MAX_HASHED_TABLE as u32);
    }
    if texts + u64::from(code.sent_table) > walk.room {
        return false;
    }
    walk.len_before = buffer.len as u64;
    let sizes = u64::from(code.first_line) | u64::from(code.sent_table) << 32;
    buffer.push([item::DEFINITION]);
    macro_rules! push {
        ($($part:ident)+) => {$(
            let part = &buffer.python.definition.$part;
            buffer.push([part.address, part.shape()]);
        )+};
    }
    push!(name file table);
    buffer.push([sizes]);
    macro_rules! append {
        ($part:ident, $($len:ident).+) => {{
            buffer.from = buffer.python.definition.$part.address;
            buffer.until = buffer.from + u64::from(buffer.python.definition.$($len).+);
            append(buffer, memory)
        }};
    }
    let is_sent = append!(name, name.len) && append!(file, file.len) && append!(table, sent_table);
    if !is_sent {
        buffer.len = buffer.python.len_before as usize;
    }
    is_sent
}

/// Appends the memory between the buffer's `from` and `until`, padded to whole words.
#[inline(never)]
fn append<const OTHER: bool>(buffer: &mut StackBuffer, memory: UserMemory<OTHER>) -> bool {
    kernel::repeat(MAX_SENT_TABLE / PAGE + 1, || buffer.copy_page(memory));
    buffer.len = (read_opaque(&buffer.len) + 7) & !7;
    buffer.from == buffer.until
}
