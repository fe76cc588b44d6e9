//! Pieces of machine code, and where functions are known to begin in them.

use std::cell::OnceCell;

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

    fn decode(self, code: &[u8], address: u64, with_effects: bool) -> Option<Step> {
        match self {
            Self::Arm64 => arm64::decode(code, address),
            _ => x86::decode(code, address, self.word(), with_effects),
        }
    }

    /// Returns the call with which `code` can end. `end` is the address after it.
    fn last_call(self, code: &[u8], end: u64) -> Option<Flow> {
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

pub(crate) struct MachineCode {
    pub set: InstructionSet,
    /// Each piece's address and bytes, in order of address.
    pieces: Vec<(u64, Vec<u8>)>,
    /// The sorted addresses at which symbols say that functions begin.
    named: Vec<u64>,
    /// Those, and the addresses that the code calls or takes. Finding them decodes everything.
    entries: OnceCell<Vec<u64>>,
}

impl MachineCode {
    pub(crate) fn new(
        set: InstructionSet,
        mut pieces: Vec<(u64, Vec<u8>)>,
        named: impl IntoIterator<Item = u64>,
    ) -> Self {
        pieces.sort_unstable_by_key(|(address, _)| *address);
        let mut code = Self { set, pieces, named: Vec::new(), entries: OnceCell::new() };
        code.named = named.into_iter().filter(|&address| code.contains(address)).collect();
        code.named.sort_unstable();
        code
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.pieces.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
            + size_of_val(self.named.as_slice())
    }

    /// Returns the bytes of the piece that holds `address`: those before it, and the rest.
    fn around(&self, address: u64) -> Option<(&[u8], &[u8])> {
        let index = self.pieces.partition_point(|(start, _)| *start <= address).checked_sub(1)?;
        let (start, bytes) = &self.pieces[index];
        bytes.split_at_checked(usize::try_from(address - start).ok()?)
    }

    pub(super) fn bytes_at(&self, address: u64) -> &[u8] {
        self.around(address).map_or(&[], |(_, rest)| rest)
    }

    pub(super) fn contains(&self, address: u64) -> bool {
        !self.bytes_at(address).is_empty()
    }

    pub(super) fn step(&self, address: u64) -> Option<Step> {
        self.set.decode(self.bytes_at(address), address, true)
    }

    /// Returns the call that returns to `address`.
    pub(super) fn call_before(&self, address: u64) -> Option<Flow> {
        self.set.last_call(self.around(address)?.0, address)
    }

    pub(super) fn is_entry(&self, address: u64) -> bool {
        self.entries().binary_search(&address).is_ok()
    }

    /// Returns the entries at or before `address`, nearest first.
    pub(super) fn entries_before(&self, address: u64) -> impl Iterator<Item = u64> {
        let entries = self.entries();
        entries[..entries.partition_point(|&entry| entry <= address)].iter().rev().copied()
    }

    fn entries(&self) -> &[u64] {
        self.entries.get_or_init(|| {
            let mut entries = self.named.clone();
            for (start, bytes) in &self.pieces {
                let mut at = 0;
                while at < bytes.len() {
                    let address = start.wrapping_add(at as u64);
                    let Some(step) = self.set.decode(&bytes[at..], address, false) else {
                        at += 1;
                        continue;
                    };
                    let called =
                        if let Flow::Call(target) = step.flow { target } else { step.reference };
                    entries.extend(called.filter(|&target| self.contains(target)));
                    at += step.next.wrapping_sub(address).clamp(1, 16) as usize;
                }
            }
            entries.sort_unstable();
            entries.dedup();
            entries
        })
    }
}
