//! Reads the header with which each of tokio's tasks begins: its state, a link, and its vtable.

use tracer_common::tokio::TaskKind;

use crate::kernel::{self, read_user_word};
use crate::storage::{TokioTask, TokioThread};

pub const RUNNING: u64 = 1;
pub const COMPLETE: u64 = 2;
pub const NOTIFIED: u64 = 4;
const JOIN_INTEREST: u64 = 8;
pub const CANCELLED: u64 = 32;
/// The rest of the state counts references.
const REFERENCE: u64 = 64;
/// No task returns to this state once it has run.
pub const NEW: u64 = (3 * REFERENCE) | JOIN_INTEREST | NOTIFIED;

const LINK: u64 = 8;
const VTABLE: u64 = 16;

#[inline(always)]
pub fn word(address: u64) -> u64 {
    read_user_word(address).unwrap_or(0)
}

impl TokioThread {
    /// Returns the row of the file's table for an address of the process, or 0.
    #[inline(always)]
    pub fn row(&self, address: u64) -> u64 {
        let key = u32::try_from(address.wrapping_sub(self.bias)).ok();
        key.and_then(|key| kernel::async_table(self.file, key)).unwrap_or(0)
    }

    /// Makes the task at `header` the subject, and returns its state. Returns 0 unless that points
    /// to a vtable that the planner has found, so any value may be tried.
    #[inline(never)]
    pub fn identify(&mut self, header: u64) -> u64 {
        let kind = TaskKind::from_row(self.row(word(header.wrapping_add(VTABLE))));
        if kind.mark != TaskKind::MARK {
            return 0;
        }
        let task = &mut self.subject;
        (task.header, task.id_address) = (header, header + u64::from(kind.id_offset));
        task.entry = if kind.entry == 0 { 0 } else { self.bias + u64::from(kind.entry) };
        self.has_own_sites = kind.has_own_sites;
        task.id = word(task.id_address);
        if task.id == 0 { 0 } else { word(header) }
    }
}

impl TokioTask {
    /// Returns the task's state, or 0 if its memory now holds something else.
    #[inline(never)]
    pub fn state(&self) -> u64 {
        if self.header != 0 && word(self.id_address) == self.id { word(self.header) } else { 0 }
    }

    /// Returns whether a task whose poll has returned is still there, in this `state`. If it is not,
    /// an allocator may have put its own pointers into the first two words.
    #[inline(always)]
    pub fn lives(&self, state: u64) -> bool {
        (REFERENCE..1 << 32).contains(&state) && state & COMPLETE == 0 && {
            let link = word(self.header + LINK);
            link == 0 || state & (NOTIFIED | RUNNING) != 0 && link.is_multiple_of(128)
        }
    }
}
