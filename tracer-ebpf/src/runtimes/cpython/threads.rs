//! Finds the thread's own `PyThreadState`, whether or not it holds the GIL.
//!
//! CPython finds it in thread-local storage, whose layout depends on the C library, on how the
//! interpreter was linked and on its version. But every interpreter also lists its thread states, each
//! with its `pthread_t`, and that is the thread pointer or just below it. The search leaves a note of
//! each state that it passes, so a thread seldom needs one.

use tracer_common::runtimes::cpython::{Layout, Walk, end};

use super::frames;
use super::read::fetch;
use crate::kernel::{self, SharedWord, StackBuffer, UserMemory, X86, read_opaque};

/// On arm64, the C library's structure of a thread lies below the thread pointer, and is smaller than
/// this.
const MAX_PTHREAD_SIZE: u64 = if X86 { 1 } else { 4096 };
/// 3.11 and 3.12 link a `_PyCFrame` before they fill it in, within this many bytes of the loop's start.
const PROLOGUE: u64 = 256;
/// A note holds an address, and above it some bits that tell one thread from another.
const ADDRESS: u64 = (1 << 48) - 1;
/// After a search in vain, a thread's next ones take only this many steps. A new state is put first in
/// its list, so those still find it.
const SHORT_SEARCH: u64 = 64;

/// Begins the walk at the state that was noted for the thread, or else begins the search.
#[inline(always)]
pub fn begin<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
) {
    let newest = memory.word(layout.interpreters);
    let walk = &mut buffer.python;
    (walk.next_interpreter, walk.interpreter, walk.own_interpreter) = (newest, newest, newest);
    (walk.thread, walk.frame, walk.searched) = (0, 0, 0);
    walk.is_single = (memory.word(newest + u64::from(layout.interpreter_next)) == 0).into();
    let key = note_key(memory, memory.0.thread_pointer());
    let noted = kernel::runtime_note(key).map_or(0, SharedWord::read) ^ key << 16 & !ADDRESS;
    if noted <= ADDRESS && read_opaque(&walk.is_single) != 0 {
        walk.thread = noted;
        let is_found = examine(buffer, memory, layout);
        buffer.python.thread = 0;
        if is_found {
            buffer.python.next_interpreter = 0;
        }
    }
}

/// Goes to the next thread state or interpreter. Returns false if there is none.
#[inline(always)]
pub fn step<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
) -> bool {
    let walk = &mut buffer.python;
    walk.searched += 1;
    if !OTHER && walk.searched == SHORT_SEARCH && walk.frames == 0 {
        let key = vain_key(walk, memory, layout);
        let earlier = kernel::runtime_note(key).map_or(0, SharedWord::read) ^ key;
        if earlier <= end::BROKEN {
            (walk.thread, walk.next_interpreter, walk.end) = (0, 0, earlier);
            return false;
        }
    }
    if walk.thread == 0 {
        let interpreter = walk.next_interpreter;
        walk.interpreter = interpreter;
        walk.next_interpreter = memory.word(interpreter + u64::from(layout.interpreter_next));
        walk.thread = memory.word(interpreter + u64::from(layout.interpreter_threads));
        if interpreter == 0 {
            (walk.next_interpreter, walk.thread) = (0, 0);
        }
        return interpreter != 0;
    }
    if examine(buffer, memory, layout) && buffer.python.frames == 0 {
        buffer.python.own_interpreter = buffer.python.interpreter;
    }
    true
}

/// Remembers, for this series, how a long search ended that found no frames. With several interpreters,
/// only a search finds a state that has got frames since, so there it is noted only if it had no end.
#[inline(always)]
pub fn note_if_vain<const OTHER: bool>(walk: &Walk, memory: UserMemory<OTHER>, layout: &Layout) {
    if !OTHER
        && read_opaque(&walk.searched) > SHORT_SEARCH
        && walk.frames == 0
        && walk.is_single | walk.end != 0
    {
        let key = vain_key(walk, memory, layout);
        if let Some(note) = kernel::runtime_note(key) {
            note.write(key ^ walk.end);
        }
    }
}

#[inline(always)]
fn vain_key<const OTHER: bool>(walk: &Walk, memory: UserMemory<OTHER>, layout: &Layout) -> u64 {
    layout.mix(layout.mix(layout.seed, memory.0.global_tid().into()), walk.series)
}

/// Returns whether the current thread state is the thread's own and has frames, and then ends the
/// search of this interpreter. A state without frames may have been freed, or made for a new thread.
#[inline(never)]
fn examine<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
) -> bool {
    let state = core::mem::take(&mut buffer.python.thread);
    if !fetch(buffer, memory, state, layout.thread_id + 8) {
        return false;
    }
    let walk = &mut buffer.python;
    walk.thread = walk.block.word(layout.thread_next);
    let id = walk.block.word(layout.thread_id);
    let pointer = memory.0.thread_pointer();
    let is_own = pointer.wrapping_sub(id) < MAX_PTHREAD_SIZE;
    let key = note_key(memory, if is_own { pointer } else { id });
    if let Some(note) = kernel::runtime_note(key) {
        note.write(state ^ key << 16 & !ADDRESS);
    }
    if !is_own {
        return false;
    }
    walk.cframe = walk.block.word(layout.thread_cframe);
    walk.frame = match layout.minor {
        11 | 12 => memory.word(walk.cframe + u64::from(layout.thread_frame)),
        _ => walk.block.word(layout.thread_frame),
    };
    let is_entering = buffer.head.user.ip.wrapping_sub(layout.loop_start) < PROLOGUE;
    walk.is_doubtful = (is_entering && matches!(layout.minor, 11 | 12)).into();
    if walk.frame == 0 && walk.is_doubtful != 0 {
        frames::skip_call(walk, memory, layout);
    }
    // From 3.15 on, a state always has one frame, which runs nothing.
    if layout.minor >= 15 && memory.word(walk.frame + u64::from(layout.frame_previous)) == 0 {
        walk.frame = 0;
    }
    if walk.frame != 0 {
        walk.thread = 0;
    }
    walk.frame != 0
}

/// A fork has its parent's addresses, so the process is part of the key.
#[inline(always)]
fn note_key<const OTHER: bool>(memory: UserMemory<OTHER>, thread: u64) -> u64 {
    let process = u64::from(memory.0.leader().global_tid());
    (thread >> 12 ^ process << 36).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
