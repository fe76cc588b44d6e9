//! Sends the name, the file and the lines of a code object.
//!
//! By the time that the recorder sees a stack, a module's code has been freed and a short process has
//! gone. So they are copied here, and the recorder reads memory only for what did not fit.

use tracer_common::runtimes::cpython::{Definition, MAX_HASHED_TABLE, item};

use crate::kernel::{self, PAGE, SharedWord, StackBuffer, UserMemory, read_opaque};

/// Of a longer line table, only the hashed part is sent.
const MAX_SENT_TABLE: usize = 32 << 10;

/// Returns whether the definition of the walk's key has been sent in this series, now or earlier.
#[inline(always)]
pub fn once<const OTHER: bool>(buffer: &mut StackBuffer, memory: UserMemory<OTHER>) -> bool {
    let mark = |buffer: &StackBuffer| buffer.python.key ^ buffer.python.series;
    let Some(note) = kernel::runtime_note(mark(buffer)) else { return false };
    if note.read() == mark(buffer) {
        return true;
    }
    let is_sent = define(buffer, memory);
    if is_sent {
        note.write(mark(buffer));
    }
    is_sent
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
    buffer.push([sizes, buffer.python.definition.stamp]);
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
