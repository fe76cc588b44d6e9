//! The goroutine or virtual thread that a thread has, as it is read with no probe in its runtime.

use bytemuck::{Pod, Zeroable};

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct SeenTask(pub u64);

impl SeenTask {
    pub const NONE: Self = Self(0);

    /// `offset` is where in `runtime.g` the id was read. The eBPF programs know nothing of the
    /// program, so the id counts only if the program's file has it at that offset.
    pub const fn goroutine(id: u64, offset: u8) -> Self {
        Self(id << 8 | offset as u64)
    }

    pub const fn virtual_thread(id: u64) -> Self {
        Self(id << 8)
    }

    /// Returns the runtime's number for the task, or 0 if there is none.
    pub const fn number(self) -> u64 {
        self.0 >> 8
    }

    pub const fn goid_offset(self) -> Option<u8> {
        match self.0 as u8 {
            0 => None,
            offset => Some(offset),
        }
    }
}
