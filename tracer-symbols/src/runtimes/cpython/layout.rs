//! The offsets of each version's fields.
//!
//! Up to 3.12 they are `offsetof` in the version's headers, and the same on x86-64 and arm64. Later
//! versions state them in `_Py_DebugOffsets`, so only the order of that structure is known here.
//! `interpreters` and `gil` are offsets in `_PyRuntime` until a process is attached to.

use tracer_common::runtimes::cpython::{Layout, MAX_TEXT};

use super::version::Version;

pub(super) const OLDEST: u32 = 9;
pub(super) const NEWEST: u32 = 15;
/// This many words at the start of `_PyRuntime` hold all that is needed of `_Py_DebugOffsets`.
pub(super) const STATED_WORDS: usize = 96;

/// Returns `None` if the version is not known, or if what it states is not as expected.
pub(super) fn of(version: Version, stated: Option<&[u64; STATED_WORDS]>) -> Option<Layout> {
    match version.minor {
        _ if !version.is_settled() => None,
        9 => Some(v9()),
        10 => Some(v10()),
        11 => Some(v11()),
        12 => Some(v12()),
        13 => from_stated(version, stated?, &ORDER_13),
        14 => from_stated(version, stated?, &ORDER_14),
        15 => from_stated(version, stated?, &ORDER_15),
        _ => None,
    }
}

fn v9() -> Layout {
    Layout {
        minor: 9,
        interpreters: 32,
        gil: 352,
        interpreter_next: 0,
        interpreter_threads: 8,
        thread_next: 8,
        thread_id: 176,
        thread_frame: 24,
        frame_size: 112,
        frame_previous: 24,
        frame_code: 32,
        frame_instruction: 104,
        object_type: 8,
        type_name: 24,
        code_size: 128,
        code_name: 112,
        code_file: 104,
        code_table: 120,
        code_first_line: 40,
        bytes_len: 16,
        bytes_data: 32,
        text_len: 16,
        text_state: 32,
        text_kind_bit: 2,
        ascii_size: 48,
        compact_size: 72,
        ..Layout::default()
    }
}

fn v10() -> Layout {
    Layout {
        minor: 10,
        thread_cframe: 48,
        cframe_previous: 8,
        frame_size: 104,
        frame_instruction: 96,
        ..v9()
    }
}

fn v11() -> Layout {
    Layout {
        minor: 11,
        interpreters: 40,
        gil: 360,
        interpreter_threads: 16,
        thread_id: 152,
        thread_cframe: 56,
        thread_frame: 8,
        cframe_previous: 16,
        frame_size: 72,
        frame_previous: 48,
        frame_instruction: 56,
        frame_mark: 68,
        code_size: 144,
        code_name: 128,
        code_file: 112,
        code_table: 136,
        code_first_line: 72,
        code_instructions: 184,
        ..v10()
    }
}

fn v12() -> Layout {
    Layout {
        minor: 12,
        gil: 0,
        interpreter_threads: 72,
        interpreter_gil: 384,
        thread_id: 136,
        thread_frame: 0,
        cframe_previous: 8,
        frame_previous: 8,
        frame_code: 0,
        frame_mark: 70,
        code_first_line: 68,
        code_version: 92,
        code_instructions: 192,
        ascii_size: 40,
        compact_size: 56,
        ..v11()
    }
}

/// The indexes of words in `_Py_DebugOffsets`: of a field, or of the size with which a group begins.
struct Order {
    ceval_gil: usize,
    thread: usize,
    thread_id: usize,
    frame: usize,
    code: usize,
    object: usize,
    bytes: usize,
    unicode: usize,
}

const ORDER_13: Order = Order {
    ceval_gil: 14,
    thread: 19,
    thread_id: 24,
    frame: 28,
    code: 34,
    object: 44,
    bytes: 64,
    unicode: 67,
};
const ORDER_14: Order = Order {
    ceval_gil: 15,
    thread: 22,
    thread_id: 27,
    frame: 31,
    code: 39,
    object: 50,
    bytes: 74,
    unicode: 77,
};
const ORDER_15: Order =
    Order { thread_id: 30, frame: 39, code: 47, object: 58, bytes: 86, unicode: 89, ..ORDER_14 };

fn from_stated(version: Version, words: &[u64; STATED_WORDS], order: &Order) -> Option<Layout> {
    let &Order { ceval_gil, thread, thread_id, frame, code, object, bytes, unicode } = order;
    if words[..2] != [u64::from_le_bytes(*b"xdebugpy"), version.hex?.into()] {
        return None;
    }
    let at = |index: usize| u32::from(u16::try_from(words[index]).unwrap_or(u16::MAX));
    let has_copies = words[2] != 0 && version.minor >= 14;
    let layout = Layout {
        minor: version.minor,
        interpreters: words[5],
        interpreter_next: at(8),
        interpreter_threads: at(9),
        interpreter_gil: at(ceval_gil),
        thread_next: at(thread + 2),
        thread_id: at(thread_id),
        thread_frame: at(thread + 4),
        frame_size: at(frame + 4),
        frame_previous: at(frame + 1),
        frame_code: at(frame + 2),
        frame_instruction: at(frame + 3),
        frame_mark: at(frame + 5),
        frame_copy: if has_copies { at(frame + 7) } else { 0 },
        object_type: at(object + 1),
        type_name: at(object + 3),
        code_size: at(code + 4) + 8,
        code_name: at(code + 3),
        code_file: at(code + 1),
        code_table: at(code + 4),
        code_first_line: at(code + 5),
        // This field comes just before `co_localsplusnames`.
        code_version: at(code + 7).saturating_sub(4),
        code_instructions: at(code + 9),
        code_copies: if has_copies { at(code + 10) } else { 0 },
        bytes_len: at(bytes + 1),
        bytes_data: at(bytes + 2),
        text_len: at(unicode + 2),
        text_state: at(unicode + 1),
        // There `interned` has a byte of its own.
        text_kind_bit: if has_copies { 8 } else { 2 },
        ascii_size: at(unicode + 3),
        compact_size: at(unicode + 3) + 16,
        ..Layout::default()
    };
    // If a release has added a field, the later groups have moved, and these no longer hold.
    let header = at(object);
    let is_in_order = [layout.thread_next, layout.frame_previous, layout.frame_code] == [8, 8, 0]
        && at(thread_id + 1) == layout.thread_id + 8
        && layout.code_table == layout.code_file + 24
        && layout.code_version == layout.code_first_line + 24
        && [layout.object_type + 8, layout.bytes_len, layout.text_len] == [header; 3];
    let sizes = [layout.thread_id + 8, layout.frame_size, layout.code_size, layout.ascii_size];
    (is_in_order && sizes.iter().all(|&size| u64::from(size) <= MAX_TEXT)).then_some(layout)
}
