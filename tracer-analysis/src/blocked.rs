//! What a blocked thread was waiting in, and what its system call implies about the wait.
//!
//! System calls are matched by the names that the trace holds, never by the reader's own numbers.

use crate::shortage::Shortage;
use tracer_format::schema::{Name, ParkReason, State, Syscall, Wait, WaitReason};
use tracer_format::text::libraries::Primitive;

/// The kind of a wait in which a thread was blocked.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Blocked {
    pub reason: Option<WaitReason>,
    pub syscall: Option<Syscall>,
    /// A signal, a debugger or the freezer stopped the thread.
    pub stopped: bool,
    pub uninterruptible: bool,
    /// What a wait for memory or a major fault was for.
    pub shortage: Option<Shortage>,
    /// It is an async task that waits, and no thread. The other fields then say nothing.
    pub parked: Option<Parked>,
}

/// Why an async task has no thread.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Parked {
    /// It is in its runtime's queue.
    Ready,
    /// It waits for a socket or a timer, at which its runtime has had no free thread to look.
    Unpolled,
    /// The second value has the runtime's own words for the reason.
    For(Option<ParkReason>, Option<Name>),
}

impl Parked {
    pub fn reason(&self) -> Option<ParkReason> {
        match *self {
            Self::Ready | Self::Unpolled => None,
            Self::For(reason, _) => reason,
        }
    }

    fn label(&self, primitive: Option<Primitive>) -> String {
        let (reason, detail) = match self {
            Self::Ready => return "in the runtime's queue".into(),
            Self::Unpolled => return "queued for the runtime's next poll".into(),
            Self::For(reason, detail) => (reason, detail),
        };
        let says = |word: &str| detail.as_ref().is_some_and(|it| it.to_lowercase().contains(word));
        let label = match reason {
            Some(ParkReason::Mutex) => "waiting on a mutex",
            Some(ParkReason::Channel) if says("send") => "waiting to send on a full channel",
            Some(ParkReason::Channel) if says("rec") => "waiting to receive from a channel",
            Some(ParkReason::Channel) => "waiting on a channel",
            Some(ParkReason::Select) => "waiting in a select",
            Some(ParkReason::Net) => "waiting on the network",
            Some(ParkReason::Sleep) => "sleeping",
            Some(ParkReason::Gc) => "waiting on a garbage collection",
            _ if says("waitgroup") || primitive == Some(Primitive::Join) => {
                "waiting on a WaitGroup"
            }
            _ if says("semacquire") => "waiting on a semaphore",
            _ if says("join") => "waiting on a join",
            _ if says("cond") => "waiting on a condition variable",
            _ => return detail.as_ref().map_or("parked".into(), |it| format!("parked ({it})")),
        };
        label.into()
    }
}

/// Returns whether an event loop waits in this system call, for all of its descriptors at once.
pub fn is_multiplexer(syscall: &str) -> bool {
    syscall.starts_with("epoll_") || syscall == "io_uring_enter"
}

impl Blocked {
    pub fn of(wait: &Wait) -> Self {
        let shortage = Shortage::of(wait, None);
        Self { shortage, ..Self::new(wait.state, wait.reason, wait.syscall.clone()) }
    }

    pub(crate) fn new(state: State, reason: Option<WaitReason>, syscall: Option<Syscall>) -> Self {
        let stopped = state == State::Stopped;
        let uninterruptible = state == State::Uninterruptible;
        Self { reason, syscall, stopped, uninterruptible, shortage: None, parked: None }
    }

    /// Returns the wait of an async task.
    pub fn parked(reason: Option<ParkReason>, detail: Option<Name>) -> Self {
        Self { parked: Some(Parked::For(reason, detail)), ..Self::new(State::Sleeping, None, None) }
    }

    pub fn park_reason(&self) -> Option<ParkReason> {
        self.parked.as_ref()?.reason()
    }

    /// Returns whether this is an async task that waits for a thread of its runtime.
    pub fn is_ready(&self) -> bool {
        matches!(self.parked, Some(Parked::Ready | Parked::Unpolled))
    }

    /// Returns the word of `waits.reason` or `async_waits.reason`, or else `runtime` or `unpolled`.
    pub fn reason_name(&self) -> Option<&'static str> {
        match &self.parked {
            Some(Parked::Ready) => Some("runtime"),
            Some(Parked::Unpolled) => Some("unpolled"),
            Some(Parked::For(reason, _)) => reason.map(|it| it.as_str()),
            None => self.reason.map(|it| it.as_str()),
        }
    }

    /// Returns whether the name of the system call begins with one of the `prefixes`.
    pub fn is_in(&self, prefixes: &[&str]) -> bool {
        self.syscall.as_deref().is_some_and(|name| prefixes.iter().any(|it| name.starts_with(it)))
    }

    pub fn is_for_a_file_lock(&self) -> bool {
        self.is_in(&["flock", "fcntl"])
    }

    /// Returns whether a write blocked, which means that its reader has fallen behind.
    pub fn is_writing(&self) -> bool {
        self.reason == Some(WaitReason::Io) && self.is_in(&["write", "pwrite", "send"])
    }

    pub fn is_event_loop(&self) -> bool {
        self.syscall.as_deref().is_some_and(is_multiplexer)
    }

    pub fn is_accepting(&self) -> bool {
        self.is_in(&["accept"])
    }

    /// Returns whether this is how a server listens for work: on a set of descriptors, or for a
    /// connection.
    pub fn is_listening(&self) -> bool {
        self.is_event_loop()
            || self.is_accepting()
            || self.is_in(&["select", "pselect", "_newselect"])
    }

    /// Returns whether the thread waits for asynchronous I/O to complete. Databases keep threads
    /// that do so whether or not any I/O is in flight.
    pub fn collects_completions(&self) -> bool {
        self.syscall.as_deref().is_some_and(|name| name.contains("getevents"))
    }

    /// Returns whether it may take another thread to end the wait.
    pub fn is_for_a_thread(&self) -> bool {
        use WaitReason::{Child, Futex, Io, Poll};
        let is_for_a_task = |it| !matches!(it, ParkReason::Sleep | ParkReason::Gc);
        self.is_for_a_file_lock()
            || self.park_reason().is_some_and(is_for_a_task)
            || matches!(self.reason, Some(Futex | Poll | Io | Child)) && !self.stopped
    }

    /// Names the wait, as in `waiting on a lock`. `primitive` is the one that its stack shows.
    pub fn label(&self, primitive: Option<Primitive>) -> String {
        if let Some(parked) = &self.parked {
            return parked.label(primitive);
        }
        if let Some(shortage) = &self.shortage {
            return shortage.label();
        }
        let what = match self.reason {
            Some(WaitReason::Frozen) => return "frozen".into(),
            _ if self.stopped => return "stopped".into(),
            Some(WaitReason::Stopped) => return "stopped".into(),
            _ if self.is_for_a_file_lock() => return "waiting on a file lock".into(),
            Some(WaitReason::Futex) => {
                let what = match primitive {
                    Some(Primitive::Lock) => "a lock",
                    Some(Primitive::Condition) => "a condition variable",
                    Some(Primitive::Semaphore) => "a semaphore",
                    Some(Primitive::Barrier) => "a barrier",
                    Some(Primitive::Join) => "a join",
                    Some(Primitive::Monitor) => "a monitor",
                    Some(Primitive::Sleep) => return "sleeping".into(),
                    Some(Primitive::Gil) => "the GIL",
                    Some(Primitive::Safepoint) => return "waiting at a safepoint".into(),
                    Some(Primitive::Collection) => "a garbage collection",
                    Some(Primitive::Allocation) => "an allocation",
                    None => "a futex",
                };
                return format!("waiting on {what}");
            }
            Some(WaitReason::Sleep) => return "sleeping".into(),
            Some(WaitReason::PageFault) => return "waiting in a page fault".into(),
            Some(WaitReason::Child) => return "waiting on a child".into(),
            Some(WaitReason::Disk) => "waiting on a disk",
            Some(WaitReason::Memory) => return "waiting for memory".into(),
            Some(WaitReason::Writeback) => "held back for dirty pages",
            Some(WaitReason::FileLock) => return "waiting on a file lock".into(),
            Some(WaitReason::KernelLock) => "waiting on a kernel lock",
            Some(WaitReason::Poll | WaitReason::Io) => "waiting",
            Some(WaitReason::Other | WaitReason::Unrecognized) | None => "blocked",
        };
        self.syscall.as_ref().map_or(what.into(), |syscall| format!("{what} in {syscall}"))
    }
}
