//! A thread's registers and the copies of its stacks.

use tracer_common::stacks::{MAX_WAIT_STACK, UserState};
use tracer_format::schema::CutReason;

use super::registers::Register;

/// An address this close above the copy is taken to be on the same stack.
const MAX_DEPTH: u64 = 16 << 20;

/// What the kernel copied of a thread in user mode. It can hold secrets, so it is never written
/// anywhere.
#[derive(Clone, Copy)]
pub struct UserStack<'a> {
    pub state: &'a UserState,
    /// The stack from the stack pointer upwards. The copy may be short or empty.
    pub bytes: &'a [u8],
    /// The memory from `state.second_stack` upwards.
    pub second: &'a [u8],
    /// What the eBPF programs read of a runtime's structures.
    pub runtime: &'a [u64],
}

impl UserStack<'_> {
    pub fn sp(&self) -> u64 {
        self.state.registers[usize::from(Register::SP.0)]
    }

    pub(crate) fn is_narrow(&self) -> bool {
        self.state.flags & UserState::NARROW != 0
    }

    pub(super) fn word_size(&self) -> u64 {
        if self.is_narrow() { 4 } else { 8 }
    }

    /// Returns the word at `address`, if it was copied.
    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        let within = |start: u64, bytes: &[u8]| {
            let rest = bytes.get(usize::try_from(address.checked_sub(start)?).ok()?..)?;
            match self.is_narrow() {
                true => Some(u32::from_le_bytes(*rest.first_chunk()?).into()),
                false => Some(u64::from_le_bytes(*rest.first_chunk()?)),
            }
        };
        within(self.sp(), self.bytes).or_else(|| within(self.state.second_stack, self.second))
    }

    /// Like [`Self::word`], but says why the word is missing.
    #[inline]
    pub fn read(&self, address: u64) -> Result<u64, CutReason> {
        self.word(address).ok_or_else(|| {
            // A copy that stopped at an unreadable page or at the end of the stack is shorter.
            let is_beyond = |start: u64, bytes: &[u8]| {
                bytes.len() >= MAX_WAIT_STACK / 4 && address.wrapping_sub(start) < MAX_DEPTH
            };
            if is_beyond(self.sp(), self.bytes) || is_beyond(self.state.second_stack, self.second) {
                CutReason::TooDeep
            } else {
                CutReason::NotCopied
            }
        })
    }

    pub(super) fn is_in_second(&self, address: u64) -> bool {
        address.wrapping_sub(self.state.second_stack) < self.second.len() as u64
    }
}
