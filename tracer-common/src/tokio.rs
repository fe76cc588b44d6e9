//! What the planner tells the eBPF program about a file that has tokio in it.
//!
//! The file's table is keyed by addresses as they were linked. It has a [`TaskKind`] at each task
//! vtable, and a [`CallSite`] at each return address that can be on the stack when a task is woken.

use bytemuck::{Pod, Zeroable};

use crate::async_tasks::DETAILS;

/// What a hit at a site means. A site's `value` is its page, counted from [`FIRST_PAGE`].
pub mod role {
    /// The task in the first argument is about to be polled.
    pub const START: u8 = 0;
    /// The future of the task in the first argument has returned `Pending`.
    pub const PENDING: u8 = 1;
    /// The task in the first argument has finished, and has woken whoever joins it.
    pub const FINISHED: u8 = 2;
    /// The poll of the task in the first argument is entered.
    pub const ENTER: u8 = 3;
    /// A function is left. If it began the thread's poll, that is over.
    pub const RETURN: u8 = 4;
    /// The runtime of the task in the first argument shuts down.
    pub const SHUTDOWN: u8 = 5;
    /// The task in the first argument was idle, and is being queued.
    pub const WAKE: u8 = 6;
    /// One of the arguments may be a new task.
    pub const SPAWN: u8 = 7;
    /// The waker of the task in the first argument is cloned.
    pub const CLONE: u8 = 8;
}

/// The word of the layout that holds the address of the first page with a site.
pub const FIRST_PAGE: usize = 0;
pub const PAGE_SHIFT: u32 = 12;

/// The tasks that share a vtable, which are those of one future's type on one kind of scheduler.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct TaskKind {
    /// The address of a function whose symbol names the future, or 0.
    pub entry: u32,
    /// How far a task's id is from its header.
    pub id_offset: u16,
    /// Whether its polls are seen by [`role::ENTER`] and the two roles after that, in place of the
    /// three before.
    pub has_own_sites: u8,
    /// It is [`Self::MARK`], which no [`CallSite`] ends in.
    pub mark: u8,
}

impl TaskKind {
    pub const MARK: u8 = u8::MAX;

    #[inline(always)]
    pub fn from_row(row: u64) -> Self {
        bytemuck::cast(row)
    }
}

/// What a return address says about a wake, and how to find the next one.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct CallSite {
    /// These three are as in an `AsyncEvent`. They say nothing if `reason` is unknown.
    pub reason: u8,
    pub source: u8,
    pub detail: u8,
    pub flags: u8,
    /// The caller's stack pointer is so many words above the stack pointer. 0 ends the walk.
    pub frame: u16,
    /// The return address and the frame pointer are saved so many words below that. 0 means that
    /// the frame pointer is unchanged.
    pub return_at: u8,
    pub fp_at: u8,
}

impl CallSite {
    /// `frame` is counted from the frame pointer instead.
    pub const FROM_FP: u8 = 1;
    /// The scheduler wakes a task that had only yielded.
    pub const DEFERRED: u8 = 2;

    #[inline(always)]
    pub fn from_row(row: u64) -> Self {
        bytemuck::cast(row)
    }
}

/// The index in [`DETAILS`] of the word for a wait that ends because its task is aborted.
pub const ABORT: u8 = {
    let mut index = 0;
    while !matches!(DETAILS[index].as_bytes(), b"abort") {
        index += 1;
    }
    index as u8
};
