//! Finds and hashes the three parts of a code object.

use tracer_common::runtimes::cpython::{Block, HASHED_TAIL, Layout, MAX_HASHED_TABLE};

use super::read::{fetch, fetch_ahead};
use crate::kernel::{self, StackBuffer, UserMemory, read_opaque};

/// Sets the walk's definition and digests, given the code object in the block.
#[inline(always)]
pub fn parts<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
) -> bool {
    let walk = &mut buffer.python;
    walk.definition.first_line = walk.block.from(layout.code_first_line) as u32;
    walk.definition.name.address = walk.block.word(layout.code_name);
    walk.definition.table.address = walk.block.word(layout.code_table);

    let file = walk.block.word(layout.code_file);
    if file != walk.file || file == 0 {
        walk.file = 0;
        if !text(buffer, memory, layout, file) {
            return false;
        }
        let walk = &mut buffer.python;
        (walk.file, walk.definition.file, walk.digests[1]) = (file, walk.part, walk.hash);
    }
    if !text(buffer, memory, layout, buffer.python.definition.name.address) {
        return false;
    }
    let walk = &mut buffer.python;
    (walk.definition.name, walk.digests[0]) = (walk.part, walk.hash);

    if !fetch_ahead(buffer, memory, buffer.python.definition.table.address, layout.bytes_data) {
        return false;
    }
    let walk = &mut buffer.python;
    walk.part = layout.table(read_opaque(&walk.block_address), walk.block.word(layout.bytes_len));
    walk.definition.table = walk.part;
    walk.to_hash = walk.part.len.min(MAX_HASHED_TABLE as u32);
    if !part(buffer, memory, layout) {
        return false;
    }
    let walk = &mut buffer.python;
    (walk.digests[2], walk.definition.stamp) = (walk.hash, 0);
    if u64::from(read_opaque(&walk.part.len)) <= MAX_HASHED_TABLE {
        return true;
    }
    walk.part.address += u64::from(walk.part.len - HASHED_TAIL);
    (walk.to_hash, walk.block_len) = (HASHED_TAIL, 0);
    let is_read = part(buffer, memory, layout);
    let process = memory.0.leader().global_tid();
    let walk = &mut buffer.python;
    walk.definition.stamp = layout.stamp(&walk.definition.table, walk.hash, process);
    is_read
}

/// Makes the characters of a string the walk's part, and hashes them.
#[inline(always)]
fn text<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
    address: u64,
) -> bool {
    if !fetch_ahead(buffer, memory, address, layout.ascii_size) {
        return false;
    }
    let walk = &mut buffer.python;
    walk.part = layout.text(read_opaque(&walk.block_address), &walk.block, |at| memory.word(at));
    walk.to_hash = walk.part.len;
    part(buffer, memory, layout)
}

/// Hashes the first `to_hash` bytes of the walk's part, which the block may hold already.
#[inline(never)]
fn part<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
) -> bool {
    let walk = &mut buffer.python;
    let start = walk.part.address.wrapping_sub(walk.block_address);
    (walk.hash, walk.hashed) = (layout.begin_digest(&walk.part), start as u32);
    if !start.is_multiple_of(8) || start.saturating_add(walk.to_hash.into()) > walk.block_len {
        walk.hashed = 0;
        if !fetch(buffer, memory, buffer.python.part.address, buffer.python.to_hash) {
            return false;
        }
    }
    let walk = &mut buffer.python;
    walk.to_hash += read_opaque(&walk.hashed);
    if !walk.to_hash.is_multiple_of(8) {
        // The last word is padded with zeros.
        walk.block.0[walk.to_hash as usize / 8 % Block::WORDS] &= (1 << (walk.to_hash % 8 * 8)) - 1;
    }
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
