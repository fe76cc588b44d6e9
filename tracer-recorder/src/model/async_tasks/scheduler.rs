//! The tasks of one runtime in one process image, and the threads that carry them.
//!
//! A task has one open run or wait. Ending it makes its row, and the next begins there, so a task's
//! rows have no hole and no overlap.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tracer_common::async_tasks::DETAILS;
use tracer_format::schema::{
    AsyncId, AsyncRun, AsyncRuntime, AsyncState, AsyncWait, Name, Nanos, Rows, TaskId,
};

use super::ids::{NameIndex, TaskNames};
use super::pauses::Pauses;
use super::wait::{Waiting, Wake};
use crate::records::{AsyncEvent, ThreadKey};

/// How many of a thread's runs are remembered, for records that speak of an earlier time.
const MAX_RECENT_RUNS: usize = 32;

pub struct Scheduler {
    pub runtime: AsyncRuntime,
    /// The serial number in its tasks' ids.
    pub image: u32,
    /// Every event since this time has been seen, so a task that is not known has not run since.
    pub known_since: Nanos,
    /// The runtime reports new tasks, so one that is not known is not new.
    pub sees_spawns: bool,
    /// The program chooses the numbers, so the map uses the seeded hasher.
    pub tasks: HashMap<u64, Task>,
    pub carriers: FxHashMap<ThreadKey, Carrier>,
    pub names: TaskNames,
    pub pauses: Pauses,
}

pub enum Task {
    Running(ThreadKey),
    Waiting(Waiting),
}

/// A thread that has run tasks.
#[derive(Default)]
pub struct Carrier {
    pub run: Option<Running>,
    /// The task that another thread has taken over, and that this one has yet to report leaving.
    pub displaced: Option<u64>,
    /// Its latest runs that have ended, oldest first.
    pub recent: VecDeque<(Range<Nanos>, u64)>,
}

pub struct Running {
    pub number: u64,
    pub began: Nanos,
    /// The time up to which the run has rows.
    pub since: Nanos,
    pub task_id: TaskId,
    pub name: Option<NameIndex>,
    /// The wait that ended when the run began. Its row is held, since the run can still tell where
    /// it waited and for what.
    pub held: Option<Waiting>,
    /// The task was made ready before it had parked.
    pub early_wake: Option<(Wake, AsyncEvent)>,
}

pub fn detail(index: u8) -> Option<Name> {
    static NAMES: LazyLock<Vec<Name>> =
        LazyLock::new(|| DETAILS.iter().map(|&words| words.into()).collect());
    NAMES.get(usize::from(index)).filter(|words| !words.is_empty()).cloned()
}

impl Scheduler {
    pub fn new(runtime: AsyncRuntime, image: u32, known_since: Nanos) -> Self {
        let (sees_spawns, tasks, carriers, names, pauses) = Default::default();
        Self { runtime, image, known_since, sees_spawns, tasks, carriers, names, pauses }
    }

    pub fn id(&self, number: u64) -> AsyncId {
        AsyncId::new(self.image, number)
    }

    pub fn run_on(&mut self, key: ThreadKey) -> Option<&mut Running> {
        self.carriers.get_mut(&key)?.run.as_mut()
    }

    #[inline]
    pub fn carried_at(&self, key: ThreadKey, ts: Nanos) -> Option<AsyncId> {
        let carrier = self.carriers.get(&key)?;
        let number = match &carrier.run {
            Some(run) if run.began <= ts => run.number,
            _ => {
                let (time, number) = carrier.recent.iter().rfind(|(time, _)| time.start <= ts)?;
                time.contains(&ts).then_some(*number)?
            }
        };
        Some(self.id(number))
    }

    pub fn waits(&self) -> impl Iterator<Item = (u64, &Waiting)> {
        self.tasks.iter().filter_map(|(&number, task)| match task {
            Task::Waiting(waiting) => Some((number, waiting)),
            Task::Running(_) => None,
        })
    }

    /// Returns the row of a wait, which is `cut` unless the task `resumed` at `end`.
    pub fn wait_row(&self, number: u64, wait: &Waiting, end: Nanos, resumed: bool) -> AsyncWait {
        let end = end.max(wait.since);
        let wake = wait.wake.as_deref().filter(|wake| wake.ts.is_none_or(|ts| ts <= end));
        let wake = wake.copied().unwrap_or_default();
        AsyncWait {
            ts: wait.since,
            dur: end - wait.since,
            async_id: self.id(number),
            runtime: self.runtime,
            task_id: wait.task_id,
            name: self.names.text(wait.name),
            state: wait.state,
            reason: wait.reason,
            detail: detail(wait.detail),
            runq_dur: wait.ready_at().filter(|&ts| ts <= end).map(|ts| end - ts),
            wake_source: wake.source,
            waker_async_id: wake.async_id,
            waker_task_id: wake.task_id,
            stack_id: wait.stack(),
            cut: wait.cut || !resumed,
        }
    }

    pub fn end_wait(
        &self,
        number: u64,
        wait: &Waiting,
        end: Nanos,
        resumed: bool,
        rows: &mut Rows,
    ) {
        let row = self.wait_row(number, wait, end, resumed);
        // A wait of no length matters only if it links two tasks.
        if row.dur > 0 || row.wake_source.is_some() {
            self.pauses.split(row, &mut rows.async_waits);
        }
    }

    /// Ends the row of the thread's run at `end`. The run goes on in a new row.
    pub fn split_run(&mut self, key: ThreadKey, end: Nanos, state: AsyncState, rows: &mut Rows) {
        let Some(run) = self.run_on(key) else { return };
        let Running { number, began, since: ts, task_id, name, .. } = *run;
        run.since = end.max(ts);
        let dur = run.since - ts;
        if let Some(wait) = run.held.take() {
            self.end_wait(number, &wait, began, true, rows);
        }
        if dur > 0 || state != AsyncState::Running {
            rows.async_runs.push(AsyncRun {
                ts,
                dur,
                async_id: self.id(number),
                runtime: self.runtime,
                task_id,
                name: self.names.text(name),
                end_state: state,
            });
        }
    }

    /// Ends the thread's run, and returns it. The caller says what becomes of its task.
    pub fn end_run(
        &mut self,
        key: ThreadKey,
        end: Nanos,
        state: AsyncState,
        rows: &mut Rows,
    ) -> Option<Running> {
        self.split_run(key, end, state, rows);
        let carrier = self.carriers.get_mut(&key)?;
        let run = carrier.run.take()?;
        if carrier.recent.len() == MAX_RECENT_RUNS {
            carrier.recent.pop_front();
        }
        carrier.recent.push_back((run.began..run.since, run.number));
        Some(run)
    }

    /// Ends the rows of all runs at `end`, and of the waits before them.
    pub fn split_runs(&mut self, end: Nanos, state: AsyncState, rows: &mut Rows) {
        let busy =
            self.carriers.iter().filter_map(|(&key, it)| Some((it.run.as_ref()?.number, key)));
        let mut busy = Vec::from_iter(busy);
        busy.sort_unstable_by_key(|&(number, _)| number);
        busy.into_iter().for_each(|(_, key)| self.split_run(key, end, state, rows));
    }

    /// Cuts every run and wait at `end`.
    pub fn cut(mut self, end: Nanos, state: AsyncState, rows: &mut Rows) {
        self.split_runs(end, state, rows);
        let mut waits = Vec::from_iter(self.waits());
        waits.sort_unstable_by_key(|(number, wait)| (wait.since, *number));
        waits.into_iter().for_each(|(number, wait)| self.end_wait(number, wait, end, false, rows));
    }
}
