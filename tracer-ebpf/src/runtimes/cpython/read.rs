//! Reads a structure in one piece, since each read costs as much as copying a few hundred bytes.

use tracer_common::runtimes::cpython::MAX_TEXT;

use crate::kernel::{PAGE, StackBuffer, UserMemory};

/// Reads `len` bytes into the walk's block, and returns whether it could.
#[inline(always)]
pub fn fetch<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    address: u64,
    len: u32,
) -> bool {
    // A read that faults is slow.
    address >= PAGE as u64
        && memory.read_words::<_, { MAX_TEXT as usize }>(&mut buffer.python.block.0, len, address)
}

/// Reads a header of `len` bytes, and as much of what follows on its page as most texts need.
#[inline(always)]
pub fn fetch_ahead<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    address: u64,
    len: u32,
) -> bool {
    const AHEAD: u64 = 160;
    let len = AHEAD.min(PAGE as u64 - address % PAGE as u64).max(len.into());
    (buffer.python.block_address, buffer.python.block_len) = (address, len);
    fetch(buffer, memory, address, len as u32)
}
