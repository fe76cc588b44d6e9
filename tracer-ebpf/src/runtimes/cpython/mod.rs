//! Sends a thread's Python frames.
//!
//! `threads` finds the thread's own state, and `frames` follows the list that begins there. One loop
//! does both, since a thread can have frames in several interpreters. `code` identifies what each frame
//! runs by a `hash`, and `define` sends the names of code that is new.

mod code;
mod define;
mod frames;
mod hash;
mod read;
mod threads;

use tracer_common::runtimes::RuntimeSettings;
use tracer_common::runtimes::cpython::{Layout, MAX_FRAMES, end, item};
use tracer_common::stacks::MAX_TITLE;

use super::deadline;
use crate::kernel::{self, StackBuffer, UserMemory, read_opaque};
use crate::ring;

/// How many thread states are searched for the thread's own.
const MAX_THREADS: usize = 4096;
/// Definitions leave this many bytes for the frames that are yet to come.
const FRAME_ROOM: u64 = 2 << 10;
/// A definition is sent again every 2^31 ns, since its record may have been lost or forgotten.
const PERIOD_BITS: u32 = 31;

/// Frames may fill the record up to `limit`, at the expense of the native stack. Definitions get only
/// the room that the native stack leaves.
#[inline(always)]
pub fn copy<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    settings: &RuntimeSettings,
    limit: usize,
) {
    let layout: &Layout = kernel::runtime_layout(settings);
    let native = buffer.planned_bytes();
    buffer.limit = limit - MAX_TITLE;
    let walk = &mut buffer.python;
    walk.room = (buffer.limit as u64).saturating_sub(native + FRAME_ROOM);
    (walk.frames, walk.is_lacking, walk.file) = (0, 0, 0);
    walk.end = end::OUTERMOST;
    // A sample cannot rely on a wait's record, which it may have interrupted, or which may be dropped.
    walk.series = buffer.purpose << 60 | kernel::now() >> PERIOD_BITS;
    walk.recent.iter_mut().for_each(|recent| recent[0] = u64::MAX);

    threads::begin(buffer, memory, layout);
    kernel::repeat(MAX_THREADS + MAX_FRAMES as usize, || {
        match (deadline::has_passed::<OTHER>(buffer), read_opaque(&buffer.python.frame)) {
            (false, 0) => threads::step(buffer, memory, layout),
            (false, _) => frames::step(buffer, memory, layout),
            (true, 0) => false,
            (true, _) => {
                buffer.python.end = end::TOO_DEEP;
                false
            }
        }
    });

    let walk = &mut buffer.python;
    let is_unfinished = read_opaque(&walk.frame) | walk.thread | walk.next_interpreter != 0;
    if is_unfinished && walk.end == end::OUTERMOST {
        walk.end = end::BROKEN;
    }
    threads::note_if_vain(walk, memory, layout);
    let gil = match layout.gil {
        0 => memory.word(walk.own_interpreter + u64::from(layout.interpreter_gil)),
        gil => gil,
    };
    buffer.limit = limit;
    buffer.push([item::end(buffer.python.end, memory.0.leader().global_tid()), gil]);
    if !OTHER && buffer.python.is_lacking != 0 {
        ring::hurry(kernel::now());
    }
}
