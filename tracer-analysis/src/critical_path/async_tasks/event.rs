//! A run or a wait of an async task, or a wakeup by a thread, as plain bytes that can be spilled to a file.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use crate::Selection;
use crate::blocked::Parked;
use crate::critical_path::activity::{Activity, ActivityFields, WaitFields};
use crate::critical_path::spill::Timed;
use crate::neighbors::QueuePath;
use tracer_format::schema::{AsyncId, AsyncState, AsyncWait, Nanos, State, WakeSource};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Run,
    Wait,
    /// A wait that may go on in the next row, as it does at the edge of a part.
    CutWait,
    /// A thread woke another thread or a task. Only the runs show whether it carried a task then.
    Wakeup,
    /// A wait for a mutex, which ends here at its wakeup.
    Release,
    /// tokio looked at its sockets and timers, as a wakeup by one of them shows.
    Poll,
}

/// A task is parked from `ts`, and in its runtime's queue from `woke` until `end`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Event {
    pub end: Nanos,
    pub ts: Nanos,
    pub woke: Nanos,
    /// The task, or 0 for the wakeup of a thread.
    pub id: i64,
    /// The task that ended a wait, or 0.
    pub waker: i64,
    /// For a run, the end of its thread's previous one. For a wait, the task's own time so far. For a
    /// release, the id of the waiter's stack.
    pub earlier: Nanos,
    /// The position of the thread's task: the carrier of a run or of the run after a wait, or the waker.
    pub task: u32,
    /// For a wait, an index into the walk's fields. For the wakeup of a thread, that thread.
    pub fields: u32,
    /// A [`Kind`], as a number.
    pub kind: u64,
}

impl Event {
    pub fn new(kind: Kind, id: AsyncId, task: usize, ts: Nanos, dur: Nanos) -> Self {
        let end = ts.saturating_add(dur.max(0));
        let (task, kind) = (task as u32, kind as u64);
        Self { end, ts, woke: end, id: id.0, task, kind, ..Self::zeroed() }
    }

    pub fn kind(&self) -> Kind {
        [Kind::Run, Kind::Wait, Kind::CutWait, Kind::Wakeup, Kind::Release, Kind::Poll]
            [self.kind as usize]
    }

    pub fn id(&self) -> AsyncId {
        AsyncId(self.id)
    }

    pub fn waker(&self) -> Option<AsyncId> {
        (self.waker != 0).then_some(AsyncId(self.waker))
    }

    /// Returns a wait in the form that links and pieces hold.
    pub fn activity(&self) -> Activity {
        let run = Activity::of_run(self.ts, self.end.saturating_sub(self.ts));
        Activity { woke: self.woke, queued: self.woke, fields: self.fields, ..run }
    }
}

impl Timed for Event {
    /// A wakeup at the very end of a run is popped after that run.
    fn time(&self) -> Nanos {
        self.end.saturating_mul(2).saturating_add((self.kind() != Kind::Wakeup).into())
    }
}

impl WaitFields {
    pub(super) fn parked(parked: Parked) -> Self {
        Self {
            state: State::Sleeping,
            reason: None,
            syscall: None,
            shortage: None,
            parked: Some(parked),
            has_wakeup_time: true,
            has_throttled_dur: false,
            waker: None,
            source: None,
            stack: None,
            object: None,
            holder: None,
            ended_idle: false,
            queue_path: QueuePath::Unknown,
            interrupted: false,
            unfinished: false,
        }
    }
}

impl ActivityFields {
    pub(super) fn of_parked(wait: &AsyncWait, selection: &Selection) -> Result<Self> {
        let Selection { tasks, window, .. } = selection;
        let is_by_task = wait.wake_source == Some(WakeSource::Task);
        let thread = wait.waker_task_id.filter(|_| is_by_task && wait.waker_async_id.is_none());
        let is_open = wait.cut && wait.wake_source.is_none() && wait.runq_dur.unwrap_or(0) <= 0;
        let parked = match wait.state {
            AsyncState::Yielded | AsyncState::New if wait.reason.is_none() => Parked::Ready,
            _ => Parked::For(wait.reason, wait.detail.clone()),
        };
        let fields = WaitFields {
            has_wakeup_time: wait.runq_dur.is_some(),
            waker: thread.map(|id| tasks.position(id)).transpose()?,
            source: wait.wake_source,
            stack: wait.stack_id,
            unfinished: is_open && wait.ts.saturating_add(wait.dur) >= window.trace.end,
            ..WaitFields::parked(parked)
        };
        Ok(Self { task: tasks.position(wait.task_id)?, cpu: None, wait: Some(fields), limit: None })
    }
}
