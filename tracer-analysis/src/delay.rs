//! Classifies a wait by whether it delayed work, from the wait and its stack alone.

use crate::blocked::Blocked;
use crate::{Primitive, Task};
use tracer_format::schema::{Wait, WaitReason, WakeSource};

/// The kind of blocking in a wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Blocking {
    /// No thread chooses such a wait as a way to pass the time.
    Forced,
    /// The thread waited on a mutex or a read-write lock.
    Lock,
    /// The thread waited for work: on a condition variable, a listening socket or an event loop.
    ForWork,
    /// A thread or a packet ended the wait, which may have brought an answer or new work.
    Handoff,
    /// The thread waited for a timer or a child, or the wait never ended.
    Passive,
}

impl Blocking {
    pub fn of(wait: &Wait, task: &Task, primitive: Option<Primitive>) -> Self {
        let blocked = Blocked::of(wait);
        let answered = matches!(wait.wake_source, Some(WakeSource::Task | WakeSource::Net));
        match (wait.reason, primitive) {
            _ if blocked.stopped => Self::Forced,
            (None | Some(WaitReason::Child), _) => Self::Passive,
            (Some(WaitReason::Disk), _) if blocked.collects_completions() => {
                let completed = wait.wake_source.is_some_and(|source| source != WakeSource::Timer);
                if completed { Self::Forced } else { Self::ForWork }
            }
            (
                Some(
                    WaitReason::Disk
                    | WaitReason::PageFault
                    | WaitReason::Memory
                    | WaitReason::Writeback,
                ),
                _,
            ) => Self::Forced,
            // This is a lock in the kernel, or a frozen file system. But some kernel threads idle
            // in this state.
            _ if blocked.uninterruptible && !task.kernel_thread => Self::Forced,
            (Some(WaitReason::Futex), Some(it)) if it.is_imposed() => Self::Forced,
            (Some(WaitReason::Futex), Some(it)) if it.is_lock() => Self::Lock,
            _ if blocked.is_for_a_file_lock() => Self::Forced,
            (_, Some(Primitive::Condition)) => Self::ForWork,
            (_, Some(Primitive::Sleep)) => Self::Passive,
            // A thread also enters an io_uring to wait for I/O of its own.
            _ if blocked.is_listening() && !blocked.is_in(&["io_uring_enter"]) => Self::ForWork,
            // A parent waits for its children with these too, and has handed the work on.
            (_, Some(Primitive::Join)) => Self::Passive,
            _ if blocked.is_in(&["rt_sig", "pause"]) => Self::Passive,
            _ if answered && !task.kernel_thread => Self::Handoff,
            _ => Self::Passive,
        }
    }
}
