//! Finds the frames of JavaScript on a thread's stack, and says what each one's closure is.
//!
//! Frame pointers are followed as far as they go. Native code that keeps none breaks that chain, so
//! the rest of the stack is searched for anything that looks like a frame. That also finds dead
//! frames, which does no harm: the recorder unwinds the stack itself, and only looks closures up here.

use tracer_common::runtimes::RuntimeSettings;
use tracer_common::runtimes::v8::{self, BLOCK_BYTES, BLOCK_WORDS, V8Layout};

use crate::kernel::{self, StackBuffer, UserMemory, at_most, read_opaque};
use crate::ring;
use crate::stacks::{FP, SP};

/// One step visits a frame or searches a window.
const MAX_STEPS: usize = 2048;
/// A caller's frame is closer than this.
const MAX_FRAME_BYTES: u64 = 1 << 20;
/// On arm64, the bits above these can sign a return address.
const ADDRESS_BITS: u64 = (1 << 48) - 1;

/// The places in `scratch`. These are the next frame and its instruction address, or 0.
const FRAME: usize = 0;
const SITE: usize = 1;
/// All frames below this address have been visited.
const FLOOR: usize = 2;
/// The search begins here if the chain breaks. It is 0 once the search has begun.
const RESUME: usize = 3;
/// A small hash table of the frames that were sent, so that recursion costs little.
const SEEN: usize = 4;
const SEEN_SLOTS: usize = 8;
/// The words that were read last.
const WINDOW: usize = SEEN + SEEN_SLOTS;
const WINDOW_WORDS: usize = 20;

#[inline(never)]
pub fn copy<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    settings: &RuntimeSettings,
) {
    let layout = kernel::runtime_layout(settings);
    // Each worker thread has an isolate of its own, which numbers its scripts from 1.
    buffer.push([memory.0.global_tid().into()]);
    let user = &buffer.head.user;
    let state = &mut buffer.scratch;
    (state[FRAME], state[SITE]) = (user.registers[FP], user.ip);
    (state[FLOOR], state[RESUME]) = (user.registers[SP], user.registers[SP]);
    state[SEEN..WINDOW].fill(0);
    let before = read_opaque(&buffer.len);
    kernel::repeat(MAX_STEPS, || step(buffer, memory, layout));
    if !OTHER && read_opaque(&buffer.len) != before {
        let now = kernel::now();
        if super::is_young(memory.0, now) {
            ring::hurry(now);
        }
    }
}

#[inline(always)]
fn step<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &V8Layout,
) -> bool {
    if super::deadline::has_passed::<OTHER>(buffer) {
        return false;
    }
    if read_opaque(&buffer.scratch[RESUME]) == 0 {
        if !skip_to_copied(buffer) {
            return false;
        }
        if !search(buffer, memory) {
            return true;
        }
    } else {
        let state = &mut buffer.scratch;
        let frame = state[FRAME];
        if frame < state[FLOOR] || frame >= buffer.stack_end || frame & 7 != 0 {
            // The last link may have been a false one too.
            (state[FLOOR], state[RESUME]) = (state[RESUME], 0);
            return true;
        }
        state[RESUME] = state[FLOOR];
    }
    visit(buffer, memory, layout)
}

/// Moves the search to the second copy of the stack after the first. Returns false after both.
#[inline(always)]
fn skip_to_copied(buffer: &mut StackBuffer) -> bool {
    let floor = read_opaque(&buffer.scratch[FLOOR]);
    if floor < buffer.stack_end {
        return true;
    }
    let floor = floor.max(buffer.head.user.second_stack);
    buffer.scratch[FLOOR] = floor;
    buffer.head.user.second_stack != 0 && floor < buffer.second_end
}

/// Looks in the next window for a closure, a context and a caller's frame pointer, in that order.
#[inline(never)]
fn search<const OTHER: bool>(buffer: &mut StackBuffer, memory: UserMemory<OTHER>) -> bool {
    let state = &mut buffer.scratch;
    let floor = read_opaque(&state[FLOOR]);
    state[FLOOR] = floor + 8 * (WINDOW_WORDS as u64 - 2);
    if !memory.fill_words(&mut state[WINDOW..WINDOW + WINDOW_WORDS], floor - 16) {
        state[FLOOR] = u64::MAX;
        return false;
    }
    for index in 0..WINDOW_WORDS - 2 {
        let frame = floor + 8 * index as u64;
        let word = |at: usize| read_opaque(&state[WINDOW + index + at]);
        if word(2).wrapping_sub(frame) < MAX_FRAME_BYTES && word(1) & word(0) & 7 == 1 {
            state[FLOOR] = frame;
            let frame = read_opaque(&state[FLOOR]);
            if state[FRAME] != frame {
                (state[FRAME], state[SITE]) = (frame, 0);
            }
            return true;
        }
    }
    false
}

/// Sends the closure of the next frame, if it has one. Returns whether to go on.
#[inline(never)]
fn visit<const OTHER: bool>(
    buffer: &mut StackBuffer,
    memory: UserMemory<OTHER>,
    layout: &V8Layout,
) -> bool {
    let state = &mut buffer.scratch;
    let frame = read_opaque(&state[FRAME]);
    let site = read_opaque(&state[SITE]);
    if !memory.fill_words(&mut state[WINDOW..WINDOW + 4], frame - 16) {
        return false;
    }
    let closure = state[WINDOW];
    state[FRAME] = state[WINDOW + 2];
    state[SITE] = state[WINDOW + 3].wrapping_sub(1) & ADDRESS_BITS;
    state[FLOOR] = frame + 8;
    if !v8::is_object(closure) || !v8::is_object(state[WINDOW + 1]) {
        return true;
    }
    let key = closure ^ site << 32;
    let slot = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SEEN_SLOTS.ilog2());
    let seen = &mut state[SEEN + at_most::<{ SEEN_SLOTS - 1 }>(slot as usize)];
    if core::mem::replace(seen, key) == key {
        return true;
    }

    let mut shared = memory.word(v8::field(closure, layout.shared));
    if !v8::is_object(shared) {
        return true;
    }
    // While the collector moves an object, the old copy has the new address in place of its map.
    let map = memory.word(v8::field(shared, 0));
    if map & 1 == 0 {
        shared = map + 1;
    }
    let identity = layout.identity(shared, &mut |address| memory.word(address));
    let mut code = 0;
    if let Some(block) = state[WINDOW..].first_chunk_mut::<BLOCK_WORDS>()
        && site != 0
        && memory.fill_words(block, site & !(BLOCK_BYTES - 1))
    {
        code = site << 32 | u64::from(v8::fingerprint(block));
    }
    buffer.push([closure, shared, identity, code])
}
