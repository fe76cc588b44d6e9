//! Copies the strings that a call's arguments point to.

use tracer_common::probes::{MAX_ARGUMENTS, MAX_TEXTS, TextArgument, text_limit, text_words};
use tracer_common::records::Text;

use crate::kernel::{self, at_most, setting};
use crate::storage::CallBuffer;

/// Adds the strings that `row` describes to a record that has its arguments.
#[inline(never)]
pub fn read(row: u16, record: &mut CallBuffer) {
    if let Some(row) = kernel::arguments(row) {
        copy_all(|index| row.texts[index], record);
    }
}

/// Works like [`read`], for a system call or a kernel function. Returns whether all could be read.
#[inline(always)]
pub fn read_in_kernel(record: &mut CallBuffer) -> bool {
    let argument = |index: usize| TextArgument {
        first: setting!(events.texts[index].first),
        words: setting!(events.texts[index].words),
    };
    setting!(read_kernel) == 0 || copy_all(argument, record)
}

#[inline(always)]
fn copy_all(argument: impl Fn(usize) -> TextArgument, record: &mut CallBuffer) -> bool {
    let mut is_readable = true;
    for index in 0..MAX_TEXTS {
        let argument = argument(index);
        if index >= setting!(probes.texts) as usize
            || argument.words == 0
            || argument.first.wrapping_add(argument.words) > record.call.arguments
        {
            break;
        }
        is_readable &= copy(argument, index, record);
    }
    is_readable
}

#[inline(always)]
fn copy(argument: TextArgument, index: usize, record: &mut CallBuffer) -> bool {
    let mut word = |at: u8| record.arguments()[at_most::<{ MAX_ARGUMENTS - 1 }>(at.into())];
    let address = word(argument.first);
    // The upper half of the register of an `int` is undefined. C says "up to the NUL" with -1.
    let length = if argument.words == 2 { word(argument.first + 1) as i32 } else { -1 };
    let (limit, words) = (text_limit(setting!(probes.texts)), text_words(setting!(probes.texts)));
    let (head, bytes) = record.text(index * words, limit + 2);
    *head = Text { len: 0, state: Text::WHOLE, words: words as u32 };
    let found = match usize::try_from(length) {
        // An empty string need not point anywhere.
        Ok(0) => 0,
        _ if address == 0 => {
            head.state = Text::NULL;
            0
        }
        Ok(length) => {
            if !kernel::read_user(kernel::up_to(bytes, length.min(limit)), address) {
                head.state = Text::UNREADABLE;
            }
            length
        }
        Err(_) => {
            let with_nul = kernel::read_user_string(bytes, address);
            if with_nul == 0 {
                head.state = Text::UNREADABLE;
            }
            with_nul.saturating_sub(1)
        }
    };
    if found > limit && head.state == Text::WHOLE {
        head.state = Text::CUT;
    }
    head.len = found.min(limit) as u16;
    let used = 1 + usize::from(head.len).div_ceil(8);
    record.call.text_words = (index * words + used) as u8;
    head.state != Text::UNREADABLE
}
