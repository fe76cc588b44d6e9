//! What differs between the instruction sets.

use super::step::{Flow, Step};
use super::{arm64, x86};
use crate::unwind::Register;

/// No call instruction is longer than this.
pub(crate) const CALL_BYTES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InstructionSet {
    X86_64,
    X86,
    Arm64,
}

impl InstructionSet {
    pub(crate) const NATIVE: Self =
        if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::X86_64 };

    /// Returns the size of a pointer.
    pub(super) fn word(self) -> i32 {
        if self == Self::X86 { 4 } else { 8 }
    }

    /// Returns how many bytes a call pushes.
    pub(super) fn pushed(self) -> i32 {
        if self == Self::Arm64 { 0 } else { self.word() }
    }

    pub(super) fn sp(self) -> Register {
        if self == Self::Arm64 { arm64::SP } else { x86::SP }
    }

    pub(super) fn fp(self) -> Register {
        Register(if self == Self::Arm64 { 29 } else { 6 })
    }

    /// Returns whether a call leaves the register as it was.
    pub(super) fn preserves(self, Register(number): Register) -> bool {
        match self {
            Self::X86_64 => matches!(number, 3 | 6 | 7 | 12..),
            Self::X86 => matches!(number, 3..=7),
            Self::Arm64 => matches!(number, 19..=29 | 31),
        }
    }

    pub(super) fn decode(self, code: &[u8], address: u64, with_effects: bool) -> Option<Step> {
        match self {
            Self::Arm64 => arm64::decode(code, address),
            _ => x86::decode(code, address, self.word(), with_effects),
        }
    }

    /// Returns the call with which `code` can end. `end` is the address after it.
    pub(super) fn last_call(self, code: &[u8], end: u64) -> Option<Flow> {
        // The usual length comes first, since a shorter call can hide in its operand.
        let lengths: &[usize] = if self == Self::Arm64 { &[4] } else { &[5, 2, 3, 6, 4, 7, 8] };
        lengths.iter().find_map(|&length| {
            let bytes = &code[code.len().checked_sub(length)?..];
            let step = self.decode(bytes, end.checked_sub(length as u64)?, false)?;
            (step.next == end && matches!(step.flow, Flow::Call(_))).then_some(step.flow)
        })
    }

    /// Returns whether a function can return to the start of `after`, which follows `before`.
    pub(crate) fn is_return_address(self, before: &[u8], after: &[u8]) -> bool {
        self.last_call(before, u32::MAX.into()).is_some() || self.is_signal_return(after)
    }

    pub(super) fn is_signal_return(self, code: &[u8]) -> bool {
        match self {
            Self::X86_64 => x86::is_signal_return(code),
            Self::X86 => false,
            Self::Arm64 => arm64::is_signal_return(code),
        }
    }

    pub(super) fn sets_frame_pointer(self, code: &[u8]) -> bool {
        let prologue = code.get(..32).unwrap_or(code);
        if self == Self::Arm64 {
            arm64::sets_frame_pointer(prologue)
        } else {
            x86::sets_frame_pointer(prologue)
        }
    }
}
