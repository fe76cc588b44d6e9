//! Limits the time of a walk that runs with interrupts or preemption off.

use crate::kernel::{self, StackBuffer, read_opaque};

/// A walk is cut after this many nanoseconds.
const MAX_TIME: u64 = 1_000_000;
/// The clock is read once in this many steps.
const STEPS: u64 = 64;
/// Those steps count as at most this long. So a pause of a virtual CPU cuts no stack, and even an
/// emulated one takes 256 steps, which is enough for an ordinary stack.
const MAX_CHARGE: u64 = MAX_TIME / 4;

#[inline(always)]
pub fn start<const OTHER: bool>(buffer: &mut StackBuffer) {
    if !OTHER {
        (buffer.steps, buffer.spent, buffer.checked_at) = (0, 0, kernel::now());
    }
}

/// Counts a step, and returns whether the walk must end before it. A walk of another task can sleep,
/// so it holds nothing up and has no deadline.
#[inline(always)]
pub fn has_passed<const OTHER: bool>(buffer: &mut StackBuffer) -> bool {
    if OTHER {
        return false;
    }
    buffer.steps += 1;
    if buffer.steps.is_multiple_of(STEPS) {
        let now = kernel::now();
        buffer.spent += now.wrapping_sub(buffer.checked_at).min(MAX_CHARGE);
        buffer.checked_at = now;
    }
    read_opaque(&buffer.spent) >= MAX_TIME
}
