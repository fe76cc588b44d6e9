//! One wait as the kernel saw it, and as the program saw it.

use crate::Split;
use crate::blocked::is_multiplexer;
use tracer_format::schema::{Nanos, StackId, State, Wait, WaitReason, WakeSource};

/// One wait as the kernel saw it, which may be one of several tries. Threads are numbered from 0.
pub struct KernelWait<'a> {
    pub thread: usize,
    pub ts: Nanos,
    pub woke: Nanos,
    pub end: Nanos,
    pub state: State,
    pub reason: Option<WaitReason>,
    pub syscall: Option<&'a str>,
    pub stack: Option<StackId>,
    pub source: Option<WakeSource>,
    pub waker: Option<usize>,
    /// A signal ended the wait, other than the one that reports a child's exit.
    pub interrupted: bool,
}

impl<'a> KernelWait<'a> {
    pub fn of(wait: &'a Wait, thread: usize, waker: Option<usize>) -> Self {
        let (&Wait { ts, state, reason, .. }, Split { woken, end, .. }) = (wait, Split::of(wait));
        let syscall = wait.syscall.as_deref();
        let stack = wait.stack_id;
        let source = wait.wake_source;
        let interrupted = wait.signaled == Some(true);
        Self {
            thread,
            ts,
            woke: woken,
            end,
            state,
            reason,
            syscall,
            stack,
            source,
            waker,
            interrupted,
        }
    }

    /// Returns whether this is the wait of an event loop, which stands for all that the loop waits
    /// for.
    pub fn is_multiplexed(&self) -> bool {
        self.syscall.is_some_and(is_multiplexer)
    }

    pub fn gave_up(&self) -> bool {
        self.interrupted || self.source == Some(WakeSource::Timer)
    }

    /// Returns whether the wait is for one particular peer, as a read is and an `accept` is not.
    pub fn is_for_one_peer(&self) -> bool {
        match self.reason {
            Some(WaitReason::Io) => self.syscall.is_none_or(|name| !name.starts_with("accept")),
            Some(WaitReason::Poll) => matches!(self.syscall, Some("poll" | "ppoll")),
            _ => false,
        }
    }
}

/// The wait as the program saw it, of which a [`KernelWait`] is one try.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogicalWait {
    /// The time at which the first try began.
    pub since: Nanos,
    /// The time at which an event loop woke the thread that has now answered, if the loop has idled
    /// since.
    pub requested: Option<Nanos>,
    /// The thread is an event loop that was mostly waiting before this try too.
    pub in_idle_loop: bool,
    /// If no thread answered, this is the peer that the waiter had woken just before, provided that
    /// this peer has answered it in the past.
    pub asked: Option<usize>,
}
