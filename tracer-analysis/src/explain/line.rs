//! One line of the tree of a path: a thread in one state, with the label that lines are summed by.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::line_requests::LineRequests;
use super::line_tasks::LineTasks;
use super::runtime_code::RuntimeCode;
use crate::blocked::Blocked;
use crate::critical_path::{CpuHolder, ThreadState, Unknown, Woken};
use crate::{Primitive, Task};
use tracer_format::schema::{Name, Nanos, ParkReason, WaitReason, WakeSource};

/// The functions in which PostgreSQL and MySQL wait for a lock on a row or a table.
const DATABASE_LOCKS: &[&str] = &["ProcSleep", "WaitOnLock", "lock_wait", "MDL_wait"];

#[derive(Clone)]
pub enum Role<'a> {
    /// The thread waits for the threads on the lines below it.
    Waits(Blocked),
    /// The path is in this thread.
    Does(ThreadState<'a>),
}

impl Role<'_> {
    pub fn blocked(&self) -> Option<&Blocked> {
        match self {
            Self::Waits(blocked) => Some(blocked),
            Self::Does(state) => state.blocked(),
        }
    }
}

#[derive(Clone)]
pub struct Line<'a> {
    pub depth: usize,
    pub task: &'a Task,
    /// The async tasks that the line is about, in place of that thread.
    pub tasks: Option<LineTasks<'a>>,
    pub role: Role<'a>,
    /// The number of threads that this one was queued behind. `role` names the one that delayed it
    /// longest.
    pub holders: usize,
    /// The mean time in the subjects, and in the typical calls that they are compared with.
    pub time: [Nanos; 2],
    /// The time from the line's first segment to its last.
    pub span: Range<Nanos>,
    /// No wakeup shows which thread it waited for, but it had just sent the next one a request.
    pub unanswered: bool,
    /// The function that stands out, with its share of the line.
    pub function: Option<(Name, f64)>,
    /// The commonest place in that function, with its share of the line.
    pub place: Option<(Name, f64)>,
    pub primitive: Option<Primitive>,
    /// What the thread waited on for at least half of the line.
    pub object: Option<Name>,
    /// Who still had that lock when the trace ended.
    pub lock_holder: Option<&'a Task>,
    /// The share of the line that is in a garbage collector.
    pub collecting: f64,
    pub runtime_code: Option<RuntimeCode>,
    /// The file that has most of the code without names, and the share of the line in all such
    /// code.
    pub unnamed: Option<(Option<Name>, f64)>,
    pub requests: LineRequests,
}

impl Line<'_> {
    /// Returns the line's time, less that of the typical calls if there are any.
    pub fn excess(&self) -> Nanos {
        self.time[0].saturating_sub(self.time[1])
    }

    /// Returns whether the thread mostly ran its runtime's garbage collector.
    pub(super) fn is_collecting(&self) -> bool {
        matches!(self.role, Role::Does(ThreadState::Running))
            && self.primitive == Some(Primitive::Collection)
    }

    pub(super) fn park_reason(&self) -> Option<ParkReason> {
        self.role.blocked()?.park_reason()
    }

    /// Returns whether the line is an async task in its runtime's queue.
    pub(super) fn is_ready(&self) -> bool {
        self.role.blocked().is_some_and(Blocked::is_ready)
    }

    /// Names the thread or the async tasks.
    pub(super) fn actor_label(&self, with_id: bool) -> String {
        self.tasks.as_ref().map_or_else(|| thread_label(self.task, with_id), |it| it.label(with_id))
    }

    /// Names the thread's state, in words that follow "was". `with_id` adds the ids of the threads
    /// that it mentions.
    pub fn label(&self, with_id: bool) -> String {
        self.requests.label(self.state_label(with_id), with_id, matches!(self.role, Role::Does(_)))
    }

    /// A database builds its locks on other waits, which only the stack tells apart.
    fn wait_label(&self, blocked: &Blocked) -> String {
        let place = self.place.as_ref().filter(|(_, share)| *share >= 0.5);
        let is_lock = self.requests.duty.serving.as_ref().is_some_and(|it| it.is_sql())
            && place.is_some_and(|(place, _)| DATABASE_LOCKS.iter().any(|it| place.contains(it)));
        if is_lock && !blocked.stopped {
            "waiting on a lock".into()
        } else if !blocked.stopped && self.tasks.as_ref().is_some_and(|it| it.hold_threads) {
            format!("blocking the runtime's thread, {}", blocked.label(self.primitive))
        } else {
            blocked.label(self.primitive)
        }
    }

    fn state_label(&self, with_id: bool) -> String {
        let state = match &self.role {
            Role::Waits(blocked) => return self.wait_label(blocked),
            Role::Does(state) => state,
        };
        match state {
            ThreadState::Running if self.is_collecting() => "collecting garbage".into(),
            ThreadState::Running => "running".into(),
            ThreadState::Taken(taker) => taker.label(),
            ThreadState::Queued(CpuHolder::Task(task)) if self.holders > 1 => {
                format!(
                    "queued behind {} ({} threads in turn)",
                    thread_label(task, false),
                    self.holders
                )
            }
            ThreadState::Queued(CpuHolder::Task(task)) => {
                format!("queued behind {}", thread_label(task, with_id))
            }
            ThreadState::Queued(CpuHolder::Idle) => "queued on an idle CPU".into(),
            ThreadState::Queued(CpuHolder::Unknown) => "queued behind [unknown]".into(),
            ThreadState::Throttled(None) => "throttled by a CPU quota".into(),
            ThreadState::Throttled(Some(quota)) => format!("throttled by the CPU quota of {quota}"),
            ThreadState::Blocked(blocked, Some(Woken::NotYet)) => {
                format!("{} until the trace ended", self.wait_label(blocked))
            }
            ThreadState::Blocked(blocked, woken) => {
                let until = match (blocked.reason, woken) {
                    (_, None | Some(Woken::NotYet))
                    | (_, Some(Woken::Source(WakeSource::Task | WakeSource::Unrecognized))) => "",
                    (_, Some(Woken::Task(task))) if blocked.stopped => {
                        &format!(" until {} let it go on", thread_label(task, with_id))
                    }
                    _ if matches!(self.park_reason(), Some(ParkReason::Sleep | ParkReason::Gc)) => {
                        ""
                    }
                    (Some(WaitReason::Sleep), Some(Woken::Source(WakeSource::Timer))) => "",
                    (_, Some(Woken::Source(WakeSource::Timer)))
                        if self.primitive == Some(Primitive::Sleep) =>
                    {
                        ""
                    }
                    (Some(WaitReason::Memory | WaitReason::Writeback), Some(Woken::Source(_))) => {
                        ""
                    }
                    (Some(WaitReason::Disk), Some(Woken::Source(_))) => "",
                    (_, Some(Woken::Source(WakeSource::Timer))) => " until a timeout",
                    (_, Some(Woken::Source(WakeSource::Net))) => " until a packet came",
                    (_, Some(Woken::Source(WakeSource::Disk))) => " until a disk answered",
                    (_, Some(Woken::Source(WakeSource::Interrupt))) => " until an interrupt",
                    (_, Some(Woken::Task(task))) => {
                        &format!(" until {} woke it", thread_label(task, with_id))
                    }
                };
                self.wait_label(blocked) + until
            }
            ThreadState::Unknown(Unknown::Gap) => "unknown: in a gap".into(),
            ThreadState::Unknown(Unknown::Scope) => "unknown: outside the scope".into(),
            ThreadState::Unknown(Unknown::NoSched) => "serving it".into(),
            ThreadState::Unknown(Unknown::NoThread) => {
                "unknown: it had no thread of its own".into()
            }
        }
    }

    /// Names the state with no ids or counts, so that the lines of different threads can be summed.
    pub(super) fn general_label(&self) -> String {
        match &self.role {
            Role::Does(ThreadState::Queued(CpuHolder::Task(task))) => {
                format!("queued behind {}", task.container_label().unwrap_or(&task.comm))
            }
            Role::Does(ThreadState::Running) if !self.requests.duty.inferred => {
                match self.tasks.as_ref().map(|it| it.name.as_ref().ok_or(it.process)) {
                    _ if self.tasks.is_some() && self.is_collecting() => self.label(false),
                    Some(Ok(name)) => format!("running {name}"),
                    Some(Err(process)) => format!("running {}", process.label_without_ids()),
                    None => format!("running {}", self.task.label_without_ids()),
                }
            }
            _ => self.label(false),
        }
    }
}

/// Returns `worker-3 4250 in db`, or leaves the id out where a name stands for several threads.
pub fn thread_label(task: &Task, with_id: bool) -> String {
    if with_id { task.label() } else { task.label_without_ids() }
}

/// Sums the times of each key. The greatest sum comes first.
pub fn sum_by_key<K: Ord>(all: impl Iterator<Item = (K, Nanos)>) -> Vec<(K, Nanos)> {
    let mut sums = BTreeMap::<_, Nanos>::new();
    for (key, time) in all {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(time);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, time)| Reverse(*time));
    sums
}
