//! Identifies a thread's time on a CPU, so that counters are charged to the right thread.

use crate::kernel::{CounterState, SharedWord, Task};
use crate::storage::Thread;

/// Identifies one stay of a thread of the scope on a CPU, by the thread's key and the kernel's
/// count of its switches. If a switch was missed the count differs, so the thread is not charged
/// with what other tasks did in the meantime.
#[derive(Clone, Copy, PartialEq)]
pub struct OnCpuSpan(pub u64);

impl OnCpuSpan {
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub fn new(thread: Option<&Thread>, switches: u64) -> Self {
        match thread.filter(|thread| thread.in_scope.get()) {
            Some(thread) => Self(switches << 32 | u64::from(thread.key.0)),
            None => Self::NONE,
        }
    }

    #[inline(always)]
    pub fn of(task: Task, thread: &Thread) -> Self {
        Self::new(Some(thread), task.switches())
    }

    /// Returns whether the CPU's open interval is part of this span.
    #[inline(always)]
    pub fn owns(self, counter_state: &CounterState) -> bool {
        self.0 == counter_state.owner.read()
    }
}
