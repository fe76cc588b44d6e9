//! Why something took as long as it did: its critical path, through the threads that it waited for.
//!
//! The path is found backwards, since a wait says who ended it, and is then described forwards. Each
//! turn goes through a temporary file if it is long, so memory does not grow with the path.

mod joins;
mod lives;
mod outline;
mod past;
mod segments;
mod subject;
mod tape;
#[cfg(test)]
mod tests;
mod walk;

use std::ops::Range;

use anyhow::Result;
pub use outline::{Line, Outline, Role};
pub use subject::{Comparison, Subject};

use super::retries::is_multiplexer;
use super::{Selection, Task};
use tracer_format::schema::{Nanos, StackId, State, Syscall, Wait, WaitReason, WakeSource};

/// A stretch of the path, in which one thread did one thing.
pub struct Segment<'a> {
    /// An index into the subjects.
    pub subject: usize,
    pub time: Range<Nanos>,
    pub task: &'a Task,
    pub doing: ThreadState<'a>,
    /// Each with how often it was seen, the commonest first.
    pub stacks: Vec<(StackId, usize)>,
    /// Those that wait meanwhile, each for the next and the last for `task`.
    pub via: Vec<Waiter<'a>>,
}

#[derive(Clone)]
pub enum ThreadState<'a> {
    Running,
    Queued(CpuHolder<'a>),
    /// With the quota, if only one of those above the thread was reached.
    Throttled(Option<super::Quota>),
    /// With what ended it.
    Blocked(Blocked, Option<Woken<'a>>),
    Unknown(Unknown),
}

#[derive(Clone, Copy)]
pub enum CpuHolder<'a> {
    Task(&'a Task),
    Idle,
    Unknown,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Blocked {
    pub reason: Option<WaitReason>,
    pub syscall: Option<Syscall>,
    /// By a signal, a debugger or the freezer.
    pub stopped: bool,
    pub uninterruptible: bool,
}

impl Blocked {
    pub fn of(wait: &Wait) -> Self {
        Self::new(wait.state, wait.reason, wait.syscall.clone())
    }

    fn new(state: State, reason: Option<WaitReason>, syscall: Option<Syscall>) -> Self {
        let (stopped, uninterruptible) = (state == State::Stopped, state == State::Uninterruptible);
        Self { reason, syscall, stopped, uninterruptible }
    }

    pub fn is_in(&self, syscalls: &[&str]) -> bool {
        self.syscall.as_deref().is_some_and(|name| syscalls.iter().any(|it| name.starts_with(it)))
    }

    pub fn is_for_a_file_lock(&self) -> bool {
        self.is_in(&["flock", "fcntl"])
    }

    /// Whether its reader has fallen behind.
    pub fn is_writing(&self) -> bool {
        self.reason == Some(WaitReason::Io) && self.is_in(&["write", "pwrite", "send"])
    }

    /// Whether it is how a server listens for work: on a set of descriptors, or for a connection.
    pub fn is_listening(&self) -> bool {
        let is_it = |name: &str| {
            is_multiplexer(name) || name.starts_with("accept") || name.contains("select")
        };
        self.syscall.as_deref().is_some_and(is_it)
    }

    /// Whether it may take another thread to end it.
    pub fn is_for_a_thread(&self) -> bool {
        use WaitReason::{Child, Futex, Io, Poll};
        self.is_for_a_file_lock()
            || matches!(self.reason, Some(Futex | Poll | Io | Child)) && !self.stopped
    }
}

#[derive(Clone, Copy)]
pub enum Woken<'a> {
    Task(&'a Task),
    Source(WakeSource),
    /// It was still blocked when the trace ended.
    NotYet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unknown {
    Gap,
    Scope,
    /// A goroutine, a coroutine or an async span can be parked while its thread does other work.
    NoThread,
}

pub struct Waiter<'a> {
    pub task: &'a Task,
    pub blocked: Blocked,
    pub stack: Option<StackId>,
    /// No wakeup shows whom it waited for, but it had just sent that one a request.
    pub unanswered: bool,
}

/// Gives segments that tile each subject's time, in order. The subjects are in order and do not overlap.
pub fn explain<'a>(
    selection: &'a Selection,
    subjects: &[Subject],
    each: impl FnMut(&Segment<'a>) -> Result<()>,
) -> Result<()> {
    let Some((first, last)) = subjects.first().zip(subjects.last()) else { return Ok(()) };
    let path = walk::walk(selection, subjects)?;
    segments::segments(selection, first.time.start..last.time.end, path, each)
}
