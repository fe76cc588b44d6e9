//! Adds async tasks to a script. Each of their runs and waits is given, and no time is filled in.

use std::ops::Range;

use super::{MS, Script};
use tracer_format::fixtures::task;
use tracer_format::schema::{
    AsyncId, AsyncRun, AsyncRuntime, AsyncState, AsyncWait, Nanos, ParkReason, Sample, TaskId,
    WakeSource,
};

/// Returns a goroutine of the process whose main thread is `pid`.
pub fn go(pid: u32, number: u64) -> AsyncId {
    AsyncId::new(pid, number)
}

/// What makes a task ready.
#[derive(Clone, Copy)]
pub enum Readied {
    Task(AsyncId),
    Thread(i64),
    Timer,
    Net,
    /// The trace ends first.
    Never,
}

impl Script {
    /// Moves the threads into the process of thread `pid`.
    pub fn joins_process(&mut self, pid: i32, threads: Range<i32>) -> &mut Self {
        for row in self.rows.tasks.iter_mut() {
            if let Some(tid) = row.tid.filter(|tid| threads.contains(tid)) {
                *row = task(pid, tid, &row.comm);
            }
        }
        self
    }

    pub fn carries(&mut self, thread: i64, id: AsyncId, time: Range<Nanos>) -> &mut AsyncRun {
        self.rows.async_runs.push_mut(AsyncRun {
            ts: time.start,
            dur: time.end - time.start,
            async_id: id,
            runtime: AsyncRuntime::Go,
            task_id: TaskId(thread),
            name: None,
            end_state: AsyncState::Parked,
        })
    }

    /// Adds a wait that ends as the task is made ready. `place` is the reason and the stack, as in
    /// `mutex: sync.(*Mutex).Lock; main.item`.
    pub fn parks(
        &mut self,
        id: AsyncId,
        time: Range<Nanos>,
        place: &str,
        by: Readied,
    ) -> &mut AsyncWait {
        use ParkReason::{Channel, Gc, Mutex, Net, Other, Select, Sleep};
        let (reason, frames) = place.split_once(": ").unwrap_or((place, ""));
        let known = [Mutex, Channel, Select, Net, Sleep, Gc, Other];
        let (source, waker, thread) = match by {
            Readied::Task(waker) => (Some(WakeSource::Task), Some(waker), Some(waker.image())),
            Readied::Thread(thread) => (Some(WakeSource::Task), None, Some(thread)),
            Readied::Timer => (Some(WakeSource::Timer), None, None),
            Readied::Net => (Some(WakeSource::Net), None, None),
            Readied::Never => (None, None, None),
        };
        let stack_id = (!frames.is_empty()).then(|| self.stack(frames));
        self.rows.async_waits.push_mut(AsyncWait {
            ts: time.start,
            dur: time.end - time.start,
            async_id: id,
            runtime: AsyncRuntime::Go,
            task_id: TaskId(id.image()),
            name: None,
            state: AsyncState::Parked,
            reason: known.into_iter().find(|it| it.as_str() == reason),
            detail: None,
            runq_dur: source.map(|_| 0),
            wake_source: source,
            waker_async_id: waker,
            waker_task_id: thread.map(TaskId),
            stack_id,
            cut: source.is_none(),
        })
    }

    /// Keeps the task of the latest wait in its runtime's queue until `end`.
    pub fn is_ready_until(&mut self, end: Nanos) {
        let wait = self.rows.async_waits.last_mut().unwrap();
        wait.runq_dur = Some(end - wait.ts - wait.dur);
        wait.dur = end - wait.ts;
    }

    /// Creates a task, which is in its runtime's queue for `time`.
    pub fn spawns(&mut self, id: AsyncId, time: Range<Nanos>, by: Readied) {
        self.parks(id, time.start..time.start, "", by).state = AsyncState::New;
        self.is_ready_until(time.end);
    }

    /// Adds a sample for each 10 ms of `time`.
    pub fn samples_task(
        &mut self,
        thread: i64,
        id: impl Into<Option<AsyncId>>,
        time: Range<Nanos>,
        frames: &str,
    ) {
        let (stack_id, async_id) = (Some(self.stack(frames)), id.into());
        self.rows.samples.extend(time.step_by(10 * MS as usize).map(|ts| Sample {
            ts,
            cpu: thread as i32,
            task_id: TaskId(thread),
            event: "cpu-clock".into(),
            period: 1,
            cpu_dur: Some(10 * MS),
            stack_id,
            async_id,
        }));
    }
}
