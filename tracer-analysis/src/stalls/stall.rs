//! A stall, and the result of a search for stalls.

use std::ops::Range;

use super::async_tasks::{TaskStall, TaskStallKind};
use super::criteria::overlap;
use crate::Primitive;
use crate::blocked::Blocked;
use crate::subject::Subject;
use tracer_format::schema::{Name, Nanos, WaitReason};

/// An interval in which a thread made unusually little progress.
#[derive(Clone)]
pub struct Stall {
    pub subject: Subject,
    pub kind: Kind,
    /// The stall was still going on when the trace ended.
    pub unfinished: bool,
    /// The stall spans the whole trace, so it explains nothing that changed during it.
    pub throughout: bool,
    /// The thread is an event loop, which was kept from waiting for events.
    pub in_event_loop: bool,
    /// The thread that ended the stall, or that did not answer.
    pub(super) peer: Option<usize>,
    /// The thread never idles, so it is always short of something, and is often the cause itself.
    pub(super) batch: bool,
}

impl Stall {
    pub(super) fn new(task: usize, time: Range<Nanos>, kind: Kind) -> Self {
        let subject = Subject::of_task(task, time);
        Self {
            subject,
            kind,
            unfinished: false,
            throughout: false,
            in_event_loop: false,
            peer: None,
            batch: false,
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        overlap(&self.subject.time, &other.subject.time) > 0
    }

    /// Returns whether the subject's thread stalled, and not just an async task of its process.
    pub fn is_of_thread(&self) -> bool {
        !matches!(&self.kind, Kind::Task(task) if !task.is_on_its_thread())
    }

    pub(super) fn is_for_a_resource(&self) -> bool {
        match &self.kind {
            Kind::Wait { blocked, .. } => {
                matches!(blocked.reason, Some(WaitReason::Disk | WaitReason::Writeback))
                    || blocked.is_writing()
            }
            Kind::Pressure { resource, .. } => matches!(resource, Resource::Cpu | Resource::Disk),
            _ => false,
        }
    }
}

/// A resource that threads can be short of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Resource {
    Cpu,
    /// The threads wait in page faults, or for memory.
    Memory,
    Disk,
    /// The threads wait for a lock at this one of the [`Places`](crate::Places).
    Lock(usize),
    /// The threads wait for CPython's global interpreter lock, wherever in their code.
    Gil,
}

/// The kinds of stall. `usual` is a bound on the 90th percentile of the others of that kind, or
/// `None` if there were too few of them.
#[derive(Clone)]
pub enum Kind {
    /// A signal, a debugger or the freezer stopped the thread.
    Stopped,
    /// A probed call was slow.
    Call { usual: Option<Nanos> },
    /// A request was slow. `median` is a bound on that of the others of its name.
    Request { median: Option<Nanos> },
    /// One wait was long, counting all its tries.
    Wait {
        blocked: Blocked,
        place: Option<Name>,
        primitive: Option<Primitive>,
        usual: Option<Nanos>,
    },
    /// The thread ran without blocking.
    Busy { usual: Nanos },
    /// The thread did not get back to listening for work. If no worker of its pool did, `all` is
    /// their number.
    Occupied { usual: Nanos, all: Option<usize> },
    /// The `threads` of one name together `lost` this time in many waits. They did so in an
    /// interval of `interval_dur`, which contains the subject's.
    Pressure { resource: Resource, lost: Nanos, interval_dur: Nanos, threads: usize },
    /// An async task stalled.
    Task(TaskStall),
}

impl Kind {
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::Call { .. } => "call",
            Self::Request { .. } => "request",
            Self::Wait { .. } => "wait",
            Self::Busy { .. } => "busy",
            Self::Occupied { .. } => "occupied",
            Self::Pressure { resource: Resource::Cpu, .. } => "cpu",
            Self::Pressure { resource: Resource::Disk, .. } => "disk",
            Self::Pressure { resource: Resource::Memory, .. } => "page_faults",
            Self::Pressure { resource: Resource::Lock(_), .. } => "lock",
            Self::Pressure { resource: Resource::Gil, .. } => "gil",
            Self::Task(TaskStall { kind, .. }) => match kind {
                TaskStallKind::Parked { .. } => "parked",
                TaskStallKind::Queued { .. } => "runtime_queue",
                TaskStallKind::BlockedExecutor => "blocked_executor",
                TaskStallKind::KeptThread { .. } => "kept_thread",
            },
        }
    }
}

#[derive(Default)]
pub struct Stalls {
    /// The most informative stall comes first. Tasks that were not chosen appear only if they
    /// stalled at the same time as that one.
    pub found: Vec<Stall>,
    /// The longest unusual wait at a place where its thread also waits for work. It may only be a
    /// lack of work.
    pub pause: Option<Stall>,
    /// The number of chosen threads.
    pub threads: usize,
    /// The number of those that did not run at all.
    pub never_ran: usize,
    /// The part of the time that lies in gaps.
    pub gap_dur: Nanos,
    /// Whether async tasks were searched too.
    pub has_tasks: bool,
}
