//! Tracks the innermost open calls of a thread, to detect those that an exception or `longjmp` has
//! ended.
//!
//! The recorder detects that by itself when the stack pointer moves above a call. But the stack may
//! grow past the call again before the thread's next probe, and then only the overwritten return
//! address shows that the call has ended.

use tracer_common::records::Call;

use crate::kernel::{self, Registers, X86, at_most, read_opaque};
use crate::storage::{Frames, MAX_FRAMES};

impl Frames {
    #[inline(always)]
    pub fn forget(&mut self) {
        self.len = 0;
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        read_opaque(&self.len) == 0
    }

    /// Updates the open calls with an entry or an exit. Returns whether the record is *regular*,
    /// which means that a program that never unwinds would produce it next.
    #[inline(never)]
    pub fn follow(&mut self, registers: Registers, uretprobe: bool, call: &mut Call) -> bool {
        let (sp, enters) = (call.position, call.role == Call::ENTRY);
        let returns_to = if enters { registers.return_address() } else { 0 };
        call.goid = returns_to;
        if uretprobe && is_trampoline(returns_to) {
            call.flags |= Call::CHAINED;
        }
        let mut regular = true;
        for _ in 0..MAX_FRAMES {
            // These are read from memory each time, so that the verifier does not explore each
            // value that they can take.
            let (top, len) = (read_opaque(&self.top), read_opaque(&self.len));
            let [position, expected] = self.ring[at_most::<{ MAX_FRAMES - 1 }>(top)];
            if len == 0 {
                break;
            }
            if position > sp {
                if !enters || !was_overwritten(position, expected) {
                    break;
                }
                call.value = position;
            }
            (self.top, self.len) = (top.wrapping_sub(1) % MAX_FRAMES, len - 1);
            regular &= !enters && position == sp;
        }
        if enters {
            let top = (read_opaque(&self.top) + 1) % MAX_FRAMES;
            // On arm64 a function may save its return address anywhere in its frame, so it cannot
            // be checked later.
            self.ring[top] = [sp, if X86 && !uretprobe { returns_to } else { 0 }];
            (self.top, self.len) = (top, MAX_FRAMES.min(read_opaque(&self.len) + 1));
        }
        regular
    }
}

/// Returns whether the return address at `position` on the stack has changed, which means that its
/// call has ended.
#[inline(always)]
fn was_overwritten(position: u64, expected: u64) -> bool {
    // Another tracer's uretprobe may have replaced the address, which does not mean that the call
    // has ended.
    expected != 0
        && kernel::read_user_word(position)
            .is_some_and(|now| now != expected && !is_trampoline(now))
}

/// Returns whether this may be the uretprobe trampoline: `uprobe_get_trampoline_vaddr` returns the
/// start of a page.
#[inline(always)]
fn is_trampoline(address: u64) -> bool {
    address >= 1 << 32 && address.is_multiple_of(4096)
}
