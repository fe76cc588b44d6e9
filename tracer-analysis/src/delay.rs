//! Tells, from a wait and its stack alone, whether it held up work.

use super::{Primitive, Task};
use tracer_format::schema::{State, Wait, WaitReason, WakeSource};

/// The beginnings of the names of the system calls in which servers wait for work.
const FOR_WORK: [&str; 4] = ["epoll_", "accept", "select", "pselect"];

/// What the blocked part of a wait was.
#[derive(Clone, Copy, PartialEq)]
pub enum Blocking {
    /// No thread chooses it as a way to pass the time.
    Forced,
    /// On a mutex or a read-write lock.
    Lock,
    /// Where threads wait for work: a condition variable, a listening socket or an event loop.
    ForWork,
    /// A thread or a packet ended it, which may have been an answer or new work.
    Handoff,
    /// For a timer or a child, or never ended.
    Passive,
}

impl Blocking {
    pub fn of(wait: &Wait, task: &Task, primitive: Option<Primitive>) -> Self {
        let syscall = wait.syscall.as_deref().unwrap_or_default();
        let answered = matches!(wait.wake_source, Some(WakeSource::Task | WakeSource::Net));
        match (wait.reason, primitive) {
            _ if wait.state == State::Stopped => Self::Forced,
            (None | Some(WaitReason::Child), _) => Self::Passive,
            // Databases keep threads that collect completions, whether or not any are due.
            (Some(WaitReason::Disk), _) if syscall.contains("getevents") => {
                let completed = wait.wake_source.is_some_and(|source| source != WakeSource::Timer);
                if completed { Self::Forced } else { Self::ForWork }
            }
            (Some(WaitReason::Disk | WaitReason::PageFault), _) => Self::Forced,
            // A lock in the kernel, or a frozen file system. Some kernel threads idle in this state.
            _ if wait.state == State::Uninterruptible && !task.kernel_thread => Self::Forced,
            (Some(WaitReason::Futex), Some(Primitive::Lock)) => Self::Lock,
            _ if syscall == "flock" || syscall.starts_with("fcntl") => Self::Forced,
            (_, Some(Primitive::Condition)) => Self::ForWork,
            _ if FOR_WORK.iter().any(|name| syscall.starts_with(name)) => Self::ForWork,
            // A parent waits for its children with these too, and has handed the work on.
            (_, Some(Primitive::Join)) => Self::Passive,
            _ if syscall.starts_with("rt_sig") || syscall == "pause" => Self::Passive,
            _ if answered && !task.kernel_thread => Self::Handoff,
            _ => Self::Passive,
        }
    }
}
