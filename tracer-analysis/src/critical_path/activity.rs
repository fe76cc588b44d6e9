//! A run or a wait, in the compact form in which the walk keeps it.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::spill::Timed;
use super::taken::TakenShares;
use crate::blocked::Parked;
use crate::neighbors::QueuePath;
use crate::retries::LogicalWait;
use crate::shortage::Shortage;
use crate::{Selection, Split};
use tracer_format::schema::{Name, Nanos, StackId, State, Syscall, Wait, WaitReason, WakeSource};

/// All of a run or a wait but its times. Many activities share one of these. Tasks are given by
/// their position.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ActivityFields {
    pub task: usize,
    /// The CPU of a run, or the one on which the thread ran after a wait.
    pub cpu: Option<i32>,
    /// The fields that only a wait has, or `None` for a run.
    pub wait: Option<WaitFields>,
    /// The cgroup whose memory limit made a run reclaim.
    pub limit: Option<Name>,
}

pub type FieldSet = IndexSet<ActivityFields, FxBuildHasher>;

impl ActivityFields {
    pub fn of(wait: Wait, Selection { tasks, window, .. }: &Selection) -> Result<Self> {
        let task = tasks.position(wait.task_id)?;
        let waited = WaitFields {
            shortage: Shortage::of(&wait, Some(&tasks.all()[task])),
            queue_path: QueuePath::of(&wait),
            unfinished: wait.is_unfinished_at(window.trace.end),
            interrupted: wait.signaled == Some(true),
            state: wait.state,
            reason: wait.reason,
            syscall: wait.syscall,
            parked: None,
            has_wakeup_time: wait.runq_dur.is_some(),
            has_throttled_dur: wait.throttled_dur.is_some(),
            waker: wait.waker_task_id.map(|id| tasks.position(id)).transpose()?,
            source: wait.wake_source,
            stack: wait.stack_id,
            object: wait.object,
            holder: wait.holder_task_id.map(|id| tasks.position(id)).transpose()?,
            ended_idle: wait.prev_task_id.is_none(),
        };
        Ok(Self { task, cpu: wait.cpu, wait: Some(waited), limit: None })
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct WaitFields {
    pub state: State,
    pub reason: Option<WaitReason>,
    pub syscall: Option<Syscall>,
    pub shortage: Option<Shortage>,
    /// The wait is an async task's.
    pub parked: Option<Parked>,
    /// The trace shows where the blocked part of the wait ends.
    pub has_wakeup_time: bool,
    /// The trace shows for how long the thread was throttled.
    pub has_throttled_dur: bool,
    pub waker: Option<usize>,
    pub source: Option<WakeSource>,
    pub stack: Option<StackId>,
    pub object: Option<Name>,
    /// Who still had the lock when the wait was cut or interrupted.
    pub holder: Option<usize>,
    /// The CPU was idle just before the thread got it.
    pub ended_idle: bool,
    pub queue_path: QueuePath,
    /// A signal ended the wait.
    pub interrupted: bool,
    /// The thread was still blocked when the trace ended.
    pub unfinished: bool,
}

impl WaitFields {
    pub fn timed_out(&self) -> bool {
        self.source == Some(WakeSource::Timer)
    }
}

/// A run or a wait, as plain bytes that can be spilled to a file.
///
/// A waiting thread is taken to be blocked from `ts`, throttled from `woke`, and in a run queue
/// from `queued` until `end`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct Activity {
    pub end: Nanos,
    pub ts: Nanos,
    pub woke: Nanos,
    pub queued: Nanos,
    /// The value of [`QueuePath::moved_at`].
    pub moved_at: Nanos,
    /// An index into the [`FieldSet`].
    pub fields: u32,
    /// The CPU on which the thread ran just before, or -1.
    pub last_cpu: i32,
    /// This field and the next three hold a [`LogicalWait`]. `requested` is `ts` if there was no
    /// request, and `asked` is `u32::MAX` if no thread was asked.
    pub since: Nanos,
    pub requested: Nanos,
    pub asked: u32,
    pub in_idle_loop: u16,
    /// A [`Join`], as a number.
    pub join: u16,
    pub taken: TakenShares,
}

impl Activity {
    pub fn of_run(ts: Nanos, dur: Nanos) -> Self {
        let end = ts.saturating_add(dur);
        let since = ts;
        let requested = ts;
        let asked = u32::MAX;
        Self {
            end,
            ts,
            woke: end,
            queued: end,
            last_cpu: -1,
            since,
            requested,
            asked,
            ..Self::zeroed()
        }
    }

    pub fn set_logical_wait(&mut self, logical: LogicalWait) {
        (self.since, self.requested) = (logical.since, logical.requested.unwrap_or(self.ts));
        self.asked = logical.asked.map_or(u32::MAX, |thread| thread as u32);
        self.in_idle_loop = logical.in_idle_loop.into();
    }

    pub fn asked(&self) -> Option<usize> {
        (self.asked != u32::MAX).then_some(self.asked as usize)
    }

    pub fn in_idle_loop(&self) -> bool {
        self.in_idle_loop != 0
    }

    pub fn join(&self) -> Join {
        [Join::No, Join::Progress, Join::Exit][usize::from(self.join)]
    }

    pub fn of_wait(wait: &Wait) -> Self {
        let Split { woken, end, runq, .. } = Split::of(wait);
        let queued = end.saturating_sub(runq).max(woken);
        Self {
            woke: woken,
            queued,
            moved_at: QueuePath::moved_at(wait),
            ..Self::of_run(wait.ts, wait.dur)
        }
    }
}

impl Timed for Activity {
    fn time(&self) -> Nanos {
        self.end
    }
}

/// Whether a wait was a [join](super::joins), and what ended it.
#[derive(Clone, Copy, PartialEq)]
pub enum Join {
    No,
    /// The descendant only reported some progress.
    Progress,
    /// The descendant exited.
    Exit,
}
