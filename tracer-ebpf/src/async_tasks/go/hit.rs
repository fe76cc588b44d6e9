//! Reads Go's structures for one hit, and builds its events.
//!
//! A read of user memory costs much the same whatever its size, so a goroutine is copied whole.

use tracer_common::async_tasks::{AsyncEvent, async_runtime};
use tracer_common::goroutines::{G_BYTES, GoLayout, MAX_PARK_FRAMES, MAX_WAIT_REASONS, Zeroable};

use crate::async_tasks::{lose, send_with};
use crate::kernel::{self, Registers, at_most};
use crate::storage::{GoThread, Thread};

pub(super) struct Hit<'a> {
    pub registers: Registers,
    pub thread: &'a Thread,
    pub layout: &'a GoLayout,
    pub state: &'a mut GoThread,
}

/// Returns the word at this offset of a structure, or 0.
#[inline(always)]
pub(super) fn field(structure: u64, offset: u16) -> u64 {
    kernel::read_user_word(structure.wrapping_add(offset.into())).unwrap_or(0)
}

impl Hit<'_> {
    #[inline(always)]
    pub fn clear(&mut self, event: u8) {
        self.state.event = AsyncEvent { event, runtime: async_runtime::GO, ..Zeroable::zeroed() };
    }

    /// Copies the goroutine, and begins an event of it. If it cannot be read, the event is lost.
    #[inline(never)]
    pub fn begin(&mut self, g: u64, event: u8) -> bool {
        let len = at_most::<G_BYTES>(usize::from(self.layout.g_entry) + 8);
        if !kernel::read_user_words(&mut self.state.goroutine, len, g) {
            lose();
            return false;
        }
        self.clear(event);
        self.state.event.task = self.word(self.layout.g_id);
        self.state.event.entry = self.word(self.layout.g_entry);
        true
    }

    /// Returns a field of the goroutine that was copied.
    #[inline(always)]
    pub fn word(&self, offset: u16) -> u64 {
        self.state.goroutine[at_most::<{ G_BYTES / 8 - 1 }>(usize::from(offset) / 8)]
    }

    #[inline(always)]
    pub fn byte(&self, offset: u16) -> u8 {
        (self.word(offset) >> (offset % 8 * 8)) as u8
    }

    /// Returns the reason and the detail that a value of `g.waitreason` stands for.
    #[inline(always)]
    pub fn wait_reason(&self, number: u8) -> (u8, u8) {
        let number = usize::from(number) % MAX_WAIT_REASONS;
        (self.layout.reasons[number], self.layout.details[number])
    }

    /// Adds why the goroutine waits to its event.
    #[inline(always)]
    pub fn explain(&mut self) {
        let number = self.byte(self.layout.g_wait_reason);
        (self.state.event.reason, self.state.event.detail) = self.wait_reason(number);
    }

    /// Returns the thread's `runtime.m`.
    #[inline(always)]
    pub fn machine(&self) -> u64 {
        field(self.registers.goroutine(), self.layout.g_thread)
    }

    /// Sends the event, with so many frames.
    #[inline(always)]
    pub fn send(&mut self, frames: usize) {
        send_with::<{ 8 * MAX_PARK_FRAMES }>(self.thread, &mut self.state.event, 8 * frames);
    }
}
