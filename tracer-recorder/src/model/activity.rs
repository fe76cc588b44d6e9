//! What a thread is doing: it is in a run (on a CPU), in a wait (off the CPU), or untracked.

use super::queueing::Queueing;
use super::reason::Blocked;
use super::registry::Thread;
use super::throttles::HeldFor;
use crate::records::ThreadKey;
use tracer_format::schema::{Nanos, Rows, Run, StackId, State, TaskId, Wait, WakeSource};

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
    pub held: HeldFor,
    pub queueing: Queueing,
    pub stack: Option<StackId>,
    /// The beginning of the wait was not seen.
    pub cut: bool,
    /// The wait comes from a task description, which can be one switch ahead of the switch records.
    pub assumed: bool,
}

impl Waiting {
    /// Returns the wait's row. A wait of no length gets one only if a switch has `resumed` the
    /// thread.
    #[inline]
    pub fn row(self, ts: Nanos, dur: Nanos, resumed: Option<Resumed>) -> Option<Wait> {
        let Self { blocked, task, woken, held, queueing, stack, cut, .. } = self;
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
        let (runq_dur, throttled_dur) = held.split(runnable);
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
            signaled: match woken {
                Woken::At { signaled, .. } if wake_source.is_some() => Some(signaled),
                _ => None,
            },
        };
        queueing.describe(&mut wait, runnable);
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

/// What the model knows of one CPU.
#[derive(Clone, Copy, Default)]
pub struct Cpu {
    /// The thread of the scope that is running on this CPU.
    pub holder: Option<ThreadKey>,
    /// When the latest run on this CPU ended.
    pub free_since: Nanos,
}

#[derive(Default)]
pub struct Cpus(Vec<Cpu>);

impl Cpus {
    #[inline]
    pub fn get(&mut self, cpu: u32) -> &mut Cpu {
        let index = cpu as usize;
        if index >= self.0.len() {
            self.0.resize(index + 1, Cpu::default());
        }
        &mut self.0[index]
    }

    pub fn holders(&self) -> Vec<ThreadKey> {
        self.0.iter().filter_map(|cpu| cpu.holder).collect()
    }
}

impl Thread {
    /// Begins a run. The caller must have ended the run of the CPU's current thread.
    #[inline]
    pub fn begin_run(&mut self, ts: Nanos, cpu: u32, assumed: bool, cpus: &mut Cpus) {
        let state = cpus.get(cpu);
        state.holder = Some(self.key);
        self.accounted_until = ts.max(self.accounted_until).max(state.free_since);
        self.activity = Activity::Running { cpu, assumed };
    }

    /// Begins a wait. `cut` means that its real beginning was not seen.
    #[inline]
    pub fn begin_wait(&mut self, ts: Nanos, blocked: Blocked, cut: bool) {
        self.accounted_until = ts.max(self.accounted_until);
        let waiting = Waiting {
            blocked,
            task: self.task,
            woken: Woken::Unseen,
            held: if cut { HeldFor::Unknown } else { HeldFor::SoFar(0) },
            queueing: Queueing::default(),
            stack: None,
            cut,
            assumed: false,
        };
        self.activity = Activity::Waiting(waiting);
    }

    #[inline]
    pub fn end_run(&mut self, end: Nanos, end_state: State, cpus: &mut Cpus, rows: &mut Rows) {
        let Activity::Running { cpu, .. } = self.activity else { return };
        let (ts, dur) = self.advance(end);
        *cpus.get(cpu) = Cpu { holder: None, free_since: ts + dur };
        // An empty piece of a split run gets no row, but a run that a switch ends always gets one.
        if let Some(task_id) = self.task.filter(|_| dur > 0 || end_state != State::Running) {
            rows.runs.push(Run { ts, dur, cpu: cpu as i32, task_id, end_state });
        }
    }

    /// Ends the row of the current run at `ts`, and continues the run in a new row.
    pub fn split_run(&mut self, ts: Nanos, cpus: &mut Cpus, rows: &mut Rows) {
        if let Activity::Running { cpu, assumed } = self.activity {
            self.end_run(ts, State::Running, cpus, rows);
            self.begin_run(ts, cpu, assumed, cpus);
        }
    }

    /// Ends the current wait. Its row is marked as cut unless a switch has `resumed` the thread.
    #[inline]
    pub fn end_wait(&mut self, end: Nanos, resumed: Option<Resumed>, rows: &mut Rows) {
        let Activity::Waiting(waiting) = self.activity else { return };
        let (ts, dur) = self.advance(end);
        if let Some(row) = waiting.row(ts, dur, resumed) {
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
        (self.exit, self.calls) = (None, Default::default());
        if let Activity::Waiting(waiting) = &mut self.activity {
            (waiting.task, waiting.stack, waiting.cut) = (self.task, None, true);
            waiting.held = HeldFor::SoFar(0);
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
}
