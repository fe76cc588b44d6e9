//! What a thread is doing: it is in a run (on a CPU), in a wait (off the CPU), or untracked.

use tracer_format::schema::{AsyncId, Nanos, StackId, State, TaskId, Wait, WakeSource};

use super::blocked::Blocked;
use super::runnable::{Queueing, ThrottledTime};
use super::stall::{self, Limit};

/// `Unknown` means that the thread is untracked, so its time gets no row.
#[derive(Clone, Copy)]
pub enum Activity {
    Unknown,
    Running {
        cpu: u32,
        /// The run comes from a task description, which can be one switch ahead of the switch
        /// records.
        assumed: bool,
    },
    Waiting(Waiting),
}

/// A wait that has not ended. It gathers what records report until it becomes a row of `waits`.
#[derive(Clone, Copy)]
pub struct Waiting {
    pub blocked: Blocked,
    /// The thread's row in `tasks` when the wait began.
    pub task: Option<TaskId>,
    pub woken: Woken,
    pub throttled: ThrottledTime,
    pub queueing: Queueing,
    pub stack: Option<StackId>,
    pub async_id: Option<AsyncId>,
    /// Why memory blocks the thread, or 0.
    pub stall: u8,
    /// The beginning of the wait was not seen.
    pub cut: bool,
    /// The wait comes from a task description, which can be one switch ahead of the switch records.
    pub assumed: bool,
}

impl Waiting {
    /// Returns the wait's row. A wait of no length gets one only if a switch has `resumed` the
    /// thread.
    #[inline]
    pub fn row(
        self,
        ts: Nanos,
        dur: Nanos,
        resumed: Option<Resumed>,
        limit: Option<&Limit>,
    ) -> Option<Wait> {
        let Self { blocked, task, woken, throttled, queueing, stack, cut, .. } = self;
        let task_id = task.filter(|_| dur > 0 || resumed.is_some())?;
        let (runnable, wake_source, waker_task_id) = match (blocked.state, woken) {
            (State::Preempted, _) => (Some(dur), None, None),
            // A wakeup can come before its target has left the CPU.
            (_, Woken::At { ts: at, source, waker, .. }) => {
                (Some((ts + dur - at).clamp(0, dur)), source, waker)
            }
            (_, Woken::NotYet) => (Some(0), None, None),
            (_, Woken::Unseen) => (None, None, None),
        };
        let (runq_dur, throttled_dur) = throttled.split(runnable);
        let mut wait = Wait {
            ts,
            dur,
            task_id,
            state: blocked.state,
            reason: blocked.reason,
            syscall: blocked.syscall(),
            runq_dur,
            throttled_dur,
            cpu: resumed.as_ref().map(|resumed| resumed.cpu as i32),
            prev_task_id: resumed.as_ref().and_then(|resumed| resumed.prev_task),
            waker_task_id,
            wake_source,
            stack_id: stack,
            cut: cut || resumed.is_none(),
            prev_dur: resumed.as_ref().and_then(|resumed| resumed.prev_dur),
            migrations: None,
            first_cpu: None,
            migrated_ts: None,
            maybe_throttled: None,
            object: None,
            object_id: None,
            holder_task_id: None,
            waker_stack_id: None,
            detail: None,
            limit_cgroup: None,
            signaled: match woken {
                Woken::At { signaled, .. } if wake_source.is_some() => Some(signaled),
                _ => None,
            },
            async_id: self.async_id,
        };
        queueing.describe(&mut wait, runnable);
        if self.stall != 0 {
            stall::describe(&mut wait, self.stall, limit);
        }
        Some(wait)
    }
}

/// Whether a waiting thread has been woken, and by what.
#[derive(Clone, Copy)]
pub enum Woken {
    /// No record shows whether the thread has been woken.
    Unseen,
    NotYet,
    At {
        ts: Nanos,
        source: Option<WakeSource>,
        waker: Option<TaskId>,
        signaled: bool,
    },
}

/// The switch that ends a wait.
pub struct Resumed {
    pub cpu: u32,
    pub prev_task: Option<TaskId>,
    /// How long the previous task had been on the CPU, if that task is outside the scope.
    pub prev_dur: Option<Nanos>,
}

/// What a task scan has seen of a waiting thread.
#[derive(Clone, Copy)]
pub struct ScannedWait {
    /// The start of the wait that the scan saw.
    pub since: Nanos,
    pub woken: Woken,
    pub cpu: u32,
    /// When the kernel lost track of the thread, if it did.
    pub lost_at: Option<Nanos>,
}

impl ScannedWait {
    pub fn inform(&self, waiting: &mut Waiting) {
        if self.lost_at.is_some() {
            return;
        }
        waiting.queueing.found_on = Some(self.cpu);
        if matches!(waiting.woken, Woken::Unseen) {
            waiting.woken = self.woken;
        }
    }
}
