//! Sends one frame of a thread's list, and where on the C stack it is run.

use tracer_common::runtimes::cpython::{Layout, MAX_FRAMES, Walk, end, item};

use super::code;
use super::read::fetch;
use crate::kernel::{StackBuffer, UserMemory, read_opaque};

/// From 3.12 on, a frame with at least this `owner` lies on the C stack and runs no code.
const OWNED_BY_C: u8 = 3;
/// From 3.14 on, a frame's reference to its code has flags in these bits.
const REFERENCE_FLAGS: u64 = 7;
/// The offset of `entries` in `_PyCodeArray`.
const COPIES: u64 = 8;

/// Sends the current frame and goes to its caller. Returns false if the list must end here.
#[inline(always)]
pub fn step<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
) -> bool {
    buffer.python.frames += 1;
    let why = if buffer.python.frames > MAX_FRAMES {
        end::TOO_DEEP
    } else {
        send(buffer, memory, layout)
    };
    let walk = &mut buffer.python;
    let is_lost = why == end::BROKEN || read_opaque(&walk.frame) == 0;
    if is_lost && read_opaque(&walk.is_doubtful) != 0 {
        skip_call(walk, memory, layout);
        return buffer.push([item::WITHDRAWN]);
    }
    walk.end = why;
    why == end::OUTERMOST
}

/// Goes on with the frames that called the current call of the loop.
#[inline(always)]
pub fn skip_call<const OTHER: bool>(walk: &mut Walk, memory: UserMemory<OTHER>, layout: &Layout) {
    walk.is_doubtful = 0;
    walk.cframe = memory.word(walk.cframe + u64::from(layout.cframe_previous));
    walk.frame = memory.word(walk.cframe + u64::from(layout.thread_frame));
}

/// Returns how the list ends if this frame is its last.
#[inline(always)]
fn send<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
) -> u64 {
    let frame = buffer.python.frame;
    if !fetch(buffer, memory, frame, layout.frame_size) {
        return end::BROKEN;
    }
    let walk = &mut buffer.python;
    walk.frame = walk.block.word(layout.frame_previous);
    let mark = walk.block.from(layout.frame_mark) as u8;
    if layout.minor >= 12 && mark >= OWNED_BY_C {
        return end_call(buffer, memory, layout, frame);
    }
    walk.code = walk.block.word(layout.frame_code) & !REFERENCE_FLAGS;
    buffer.python.word = item::frame(walk.code, instruction(buffer, memory, layout));
    if !code::identify(buffer, memory, layout) {
        return end::BROKEN;
    }
    if !buffer.push([buffer.python.word, buffer.python.key]) {
        return end::TOO_DEEP;
    }
    if layout.minor != 10 && (layout.minor != 11 || mark == 0) {
        return end::OUTERMOST;
    }
    end_call(buffer, memory, layout, buffer.python.cframe)
}

/// Sends the entry of the current call of the loop, which has a structure at `address`.
#[inline(always)]
fn end_call<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
    address: u64,
) -> u64 {
    let walk = &mut buffer.python;
    if layout.minor <= 12 {
        let outer = memory.word(walk.cframe + u64::from(layout.cframe_previous));
        // Frames that are left from an earlier call do not lead to this one's caller.
        if layout.minor >= 11 && memory.word(outer + u64::from(layout.thread_frame)) != walk.frame {
            return end::BROKEN;
        }
        (walk.cframe, walk.is_doubtful) = (outer, 0);
    }
    if buffer.push([address << item::BITS | item::ENTRY]) { end::OUTERMOST } else { end::TOO_DEEP }
}

/// Returns the index of the instruction at which the frame in the block stands.
#[inline(always)]
fn instruction<const OTHER: bool>(
    buffer: &StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &Layout,
) -> u64 {
    let walk = &buffer.python;
    let field = walk.block.from(layout.frame_instruction);
    let mut first = walk.code + u64::from(layout.code_instructions);
    let copy = walk.block.from(layout.frame_copy) as u32;
    if layout.frame_copy != 0 && copy != 0 {
        let copies = memory.word(walk.code + u64::from(layout.code_copies));
        first = memory.word(copies + COPIES + 8 * u64::from(copy));
    }
    let index = match layout.minor {
        9 => i64::from(field as i32) >> 1,
        10 => i64::from(field as i32),
        _ => field.wrapping_sub(first) as i64 >> 1,
    };
    // A frame that has not begun is one instruction before its first.
    if index == -1 { 0 } else { index as u64 }
}
