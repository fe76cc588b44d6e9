//! The innermost calls that a thread has open, to notice those that an exception or `longjmp` ended.
//!
//! The recorder sees that for itself when the stack pointer passes a call. But the thread may go
//! deeper again before its next probe. Only the overwritten return address then shows it.

use tracer_common::records::Call;

use crate::kernel::{self, Registers, X86, at_most, opaque};

const KEPT: usize = 16;

#[repr(C)]
pub struct Frames {
    /// The stack pointer and the return address of each, in a ring. The address is 0 if it is not known.
    ring: [[u64; 2]; KEPT],
    top: usize,
    len: usize,
}

impl Frames {
    #[inline(always)]
    pub fn forget(&mut self) {
        self.len = 0;
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        opaque(&self.len) == 0
    }

    /// Says whether the record is what a program that never unwinds would make next.
    #[inline(never)]
    pub fn follow(&mut self, registers: Registers, uretprobe: bool, call: &mut Call) -> bool {
        let (sp, enters) = (call.position, call.role == Call::ENTRY);
        let returns_to = if enters { registers.return_address() } else { 0 };
        call.goid = returns_to;
        if uretprobe && is_trampoline(returns_to) {
            call.flags |= Call::CHAINED;
        }
        let mut regular = true;
        for _ in 0..KEPT {
            // Through memory, so that the verifier does not follow each value that they can take.
            let (top, len) = (opaque(&self.top), opaque(&self.len));
            let [position, expected] = self.ring[at_most::<{ KEPT - 1 }>(top)];
            if len == 0 {
                break;
            }
            if position > sp {
                if !enters || !was_overwritten(position, expected) {
                    break;
                }
                call.value = position;
            }
            (self.top, self.len) = (top.wrapping_sub(1) % KEPT, len - 1);
            regular &= !enters && position == sp;
        }
        if enters {
            let top = (opaque(&self.top) + 1) % KEPT;
            // On arm64 a function saves its return address where it likes.
            self.ring[top] = [sp, if X86 && !uretprobe { returns_to } else { 0 }];
            (self.top, self.len) = (top, KEPT.min(opaque(&self.len) + 1));
        }
        regular
    }
}

#[inline(always)]
fn was_overwritten(position: u64, expected: u64) -> bool {
    // Another tracer may have a return probe on it.
    expected != 0
        && kernel::read_user_word(position)
            .is_some_and(|now| now != expected && !is_trampoline(now))
}

/// `uprobe_get_trampoline_vaddr` is the start of a page.
#[inline(always)]
fn is_trampoline(address: u64) -> bool {
    address >= 1 << 32 && address.is_multiple_of(4096)
}
