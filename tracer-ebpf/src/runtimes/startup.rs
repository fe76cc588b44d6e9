//! Guesses at an exec whether the new program is a runtime, whose settings are then needed at once.

use tracer_common::records::MAX_FILENAME;

use crate::kernel::{self, Task, field, follow, setting};

/// The first letters of the runtimes' programs.
const NAMES: [[u8; 4]; 3] = [*b"pyth", *b"node", *b"java"];

/// Looks for a name near the end of the first argument, which for a script is its interpreter. A wrong
/// guess only changes how soon the recorder reads its rings.
#[inline(never)]
pub fn is_starting(task: Task) -> bool {
    let (true, Some(buffer)) = (setting!(read_kernel) != 0, kernel::exec_buffer()) else {
        return false;
    };
    let start: u64 = field!(follow!(task.0, task_mm), mm_arg_start);
    let end = start + kernel::read_user_string(&mut buffer.text[..MAX_FILENAME], start) as u64;
    let (Some(mut low), Some(mut high)) =
        (kernel::read_user_word(end - 16), kernel::read_user_word(end - 8))
    else {
        return false;
    };
    (0..12).any(|_| {
        let letters = low as u32;
        (low, high) = (low >> 8 | high << 56, high >> 8);
        NAMES.iter().any(|&name| letters == u32::from_le_bytes(name))
    })
}

/// Names can only be read while a process lives. A young one may be about to end, and few of its
/// functions are known yet.
#[inline(always)]
pub fn is_young(task: Task, now: u64) -> bool {
    const BRIEF: u64 = 1_000_000_000;
    let started: u64 = field!(task.leader().0, task_start_time);
    now.wrapping_sub(started) < BRIEF
}
