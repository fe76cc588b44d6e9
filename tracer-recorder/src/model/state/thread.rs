//! The state of one thread, and its moves between runs and waits.
//!
//! Ending a run or a wait makes its row, and the next begins where it ended. So a tracked thread's
//! rows cover its time with no gap or overlap.

use std::sync::Arc;

use tracer_format::schema::{Exit, Name, Nanos, ProcessId, Rows, Run, State, TaskId, ThreadId};

use super::activity::{Activity, Resumed, ScannedWait, Waiting, Woken};
use super::awaited::Awaited;
use super::blocked::Blocked;
use super::calls::ThreadCalls;
use super::cpus::{Cpu, Cpus};
use super::runnable::{Queueing, ThrottledTime};
use super::sleeps::Sleeps;
use super::stall::Limit;
use super::taken::{MIN_STRETCH, TakenTime};
use crate::containers::Container;
use crate::records::{ProcessKey, ThreadKey};

/// What a row of `tasks` says about a thread. Any change makes a new row.
#[derive(Clone, PartialEq)]
pub struct Description {
    /// `pid`, `tid`, `ns_pid` and `ns_tid`, each 0 if it is unknown.
    pub ids: [u32; 4],
    pub comm: Name,
    pub thread_name: Option<Name>,
    pub exe: Option<Name>,
    pub command: Option<Name>,
    pub uid: u32,
    pub kernel_thread: bool,
    pub cgroup: Option<Name>,
    pub container: Option<Arc<Container>>,
}

impl Description {
    /// Returns whether this is a kernel thread that runs deferred interrupt work.
    pub fn runs_softirqs(&self) -> bool {
        self.kernel_thread
            && ["ksoftirqd/", "ktimers/"].iter().any(|name| self.comm.starts_with(name))
    }
}

/// The state of one thread. The fields that every switch needs come first, to share few cache
/// lines.
#[repr(C, align(64))]
pub struct Thread {
    pub key: ThreadKey,
    pub in_scope: bool,
    /// Whether the thread is `ksoftirqd` or `ktimers`.
    pub runs_softirqs: bool,
    /// The thread's current row in `tasks`. Outside the scope, it gets one only when a wait names
    /// it.
    pub task: Option<TaskId>,
    /// When the current description began to hold.
    pub since: Nanos,
    /// The time up to which the thread's runs and waits have rows. The open activity began here.
    pub accounted_until: Nanos,
    pub activity: Activity,
    pub taken: TakenTime,
    /// The stall that the thread's switch at this time begins. That switch may have been lost.
    pub stall: (u64, u8),
    pub limit: Option<Limit>,
    /// What stacks have shown of the open wait.
    pub awaited: Option<Box<Awaited>>,
    /// The thread's row in `tasks` before `since`.
    pub earlier_task: Option<TaskId>,
    /// What the thread was doing when its leader's move took it out of the scope. Its own next
    /// description clears this.
    pub activity_before_move: Option<Activity>,
    /// The thread's switches were not recorded for a while, so its next description gives its
    /// state.
    pub untracked: bool,
    /// How often its runtime has been asked for its name since it was first described.
    pub name_lookups: u8,
    pub scanned_wait: Option<ScannedWait>,
    pub calls: ThreadCalls,
    /// This is only kept while requests are recorded.
    pub sleeps: Sleeps,
    pub exit: Option<PendingExit>,
    /// The thread has called exit, though it may still be running.
    pub exited: bool,
    /// The thread no longer exists, and is kept only so that waits can name it.
    pub gone: bool,
    /// When a description or a task scan last showed that the thread exists.
    pub seen_at: Nanos,
    pub id: ThreadId,
    pub process: ProcessKey,
    pub process_id: ProcessId,
    pub parent: ProcessKey,
    pub description: Description,
}

/// An exit whose row waits for the thread's last switch. Until then the kernel's count of the
/// thread's CPU time is up to a tick behind, and a short process uses no more than that in all.
pub struct PendingExit {
    pub row: Exit,
    pub other_threads_cpu: Nanos,
}

impl Thread {
    /// Begins a run. The caller must have ended the run of the CPU's current thread.
    #[inline]
    pub fn begin_run(&mut self, ts: Nanos, cpu: u32, assumed: bool, cpus: &mut Cpus) {
        let state = cpus.get(cpu);
        state.current = Some(self.key);
        self.accounted_until = ts.max(self.accounted_until).max(state.free_since);
        self.activity = Activity::Running { cpu, assumed };
    }

    /// Begins a wait. `cut` means that its real beginning was not seen.
    #[inline]
    pub fn begin_wait(&mut self, ts: Nanos, blocked: Blocked, cut: bool) {
        self.accounted_until = ts.max(self.accounted_until);
        self.awaited = None;
        let waiting = Waiting {
            blocked,
            task: self.task,
            woken: Woken::Unseen,
            throttled: if cut { ThrottledTime::Unknown } else { ThrottledTime::SoFar(0) },
            queueing: Queueing::default(),
            stack: None,
            async_id: None,
            stall: 0,
            cut,
            assumed: false,
        };
        self.activity = Activity::Waiting(waiting);
    }

    #[inline]
    pub fn end_run(&mut self, end: Nanos, end_state: State, cpus: &mut Cpus, rows: &mut Rows) {
        self.end_burst(end, cpus, rows);
        self.end_row(end, end_state, cpus, rows);
        self.taken = TakenTime::default();
    }

    #[inline]
    fn end_row(&mut self, end: Nanos, end_state: State, cpus: &mut Cpus, rows: &mut Rows) {
        let Activity::Running { cpu, .. } = self.activity else { return };
        let (ts, dur) = self.advance(end);
        let [irq_dur, steal_dur, reclaim_dur] = self.taken.take(dur, cpus.measured);
        *cpus.get(cpu) = Cpu { current: None, free_since: ts + dur };
        // An empty piece of a split run gets no row, but a run that a switch ends always gets one.
        if let Some(task_id) = self.task
            && (dur > 0 || end_state != State::Running)
        {
            let limit = self.limit.as_ref().filter(|_| reclaim_dur > Some(0));
            rows.runs.push(Run {
                ts,
                dur,
                cpu: cpu as i32,
                task_id,
                end_state,
                irq_dur,
                steal_dur,
                reclaim_dur,
                limit_cgroup: limit.map(|limit| limit.cgroup.clone()),
            });
        }
    }

    /// Ends the row of the current run at `ts`, and continues the run in a new row.
    pub fn split_run(&mut self, ts: Nanos, cpus: &mut Cpus, rows: &mut Rows) {
        if let Activity::Running { cpu, assumed } = self.activity {
            self.end_burst(ts, cpus, rows);
            self.end_row(ts, State::Running, cpus, rows);
            self.begin_run(ts, cpu, assumed, cpus);
        }
    }

    /// Ends the run's row where its burst of losses ended, if that was well before `ts`.
    #[inline]
    pub fn end_burst(&mut self, ts: Nanos, cpus: &mut Cpus, rows: &mut Rows) {
        if let Some(end) = self.taken.burst_until.take_if(|end| ts - *end >= MIN_STRETCH) {
            self.split_run(end, cpus, rows);
        }
    }

    /// Ends the current wait. Its row is marked as cut unless a switch has `resumed` the thread.
    #[inline]
    pub fn end_wait(&mut self, end: Nanos, resumed: Option<Resumed>, rows: &mut Rows) {
        let Activity::Waiting(waiting) = self.activity else { return };
        let (ts, dur) = self.advance(end);
        if let Some(mut row) = waiting.row(ts, dur, resumed, self.limit.as_ref()) {
            if let Some(awaited) = self.awaited.take() {
                awaited.describe(&mut row);
                row.holder_task_id = row.holder_task_id.filter(|_| row.cpu.is_none());
            }
            rows.waits.push(row);
        }
    }

    /// Ends the thread's run or wait without a switch. A run gets `end_state`.
    pub fn interrupt(&mut self, end: Nanos, end_state: State, cpus: &mut Cpus, rows: &mut Rows) {
        self.end_run(end, end_state, cpus, rows);
        self.end_wait(end, None, rows);
    }

    /// Drops everything about the thread from before `start`, when the trace begins.
    pub fn clip(&mut self, start: Nanos) {
        self.accounted_until = start;
        self.taken = TakenTime::default();
        (self.exit, self.awaited, self.calls) = (None, None, Default::default());
        if let Activity::Waiting(waiting) = &mut self.activity {
            (waiting.task, waiting.stack, waiting.cut) = (self.task, None, true);
            waiting.throttled = ThrottledTime::SoFar(0);
            if let Woken::At { waker, source, .. } = &mut waiting.woken {
                (*waker, *source) = (None, None);
            }
        }
    }

    /// Accounts for the thread's time up to `end`. Returns the start and the length of that time.
    #[inline]
    fn advance(&mut self, end: Nanos) -> (Nanos, Nanos) {
        let ts = self.accounted_until;
        self.accounted_until = end.max(ts);
        self.activity = Activity::Unknown;
        (ts, self.accounted_until - ts)
    }

    /// Takes what the latest task scan saw, unless the thread has moved on since.
    pub fn take_scanned_wait(&mut self) -> Option<ScannedWait> {
        self.scanned_wait.take().filter(|scanned_wait| scanned_wait.since == self.accounted_until)
    }

    /// Adds what a task scan saw to a wait that is about to be ended. Returns when the kernel lost
    /// track of the thread, if it did.
    pub fn apply_scanned_wait(&mut self) -> Option<Nanos> {
        let scanned_wait = self.take_scanned_wait()?;
        if let Activity::Waiting(waiting) = &mut self.activity {
            scanned_wait.inform(waiting);
        }
        scanned_wait.lost_at
    }
}
