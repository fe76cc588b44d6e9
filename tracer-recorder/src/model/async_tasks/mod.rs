//! Turns the events of async runtimes into rows of `async_runs` and `async_waits`.
//!
//! Each event goes to the `scheduler` of its process, where `transitions` moves a task between a
//! thread and a `wait`. `pauses` finds the stops of the world within a wait, and `evidence` adds
//! its stack and the arrival of its bytes. `cuts` ends rows wherever events are missing, and
//! `open_rows` serves flushes, parts and incidents. `census` finds the goroutines that no event names.
//! `ids` and `words` name what the events number.
//!
//! Nothing here knows a runtime's internals: each runtime's probes send the same few events.

mod census;
pub(super) mod cuts;
mod evidence;
mod ids;
pub(super) mod open_rows;
mod pauses;
mod scheduler;
mod transitions;
mod wait;
mod words;

use rustc_hash::FxHashMap;
use tracer_format::schema::{AsyncId, Class, Gap, Nanos, OptionalClass};

use super::{Model, Phase};
use crate::records::{AsyncEvent, ProcessKey, ThreadKey};
use census::Censuses;
use cuts::{Blindness, MAX_ASYNC_TASKS};
use scheduler::{Scheduler, Task};
use transitions::Step;

#[derive(Default)]
pub struct AsyncTasks {
    /// A process has one scheduler for each runtime in it.
    schedulers: FxHashMap<ProcessKey, Vec<Scheduler>>,
    /// At least as many tasks as all schedulers hold.
    tasks_at_most: usize,
    /// The counter from which the serial numbers of images come.
    last_image: i64,
    blindness: Blindness,
    censuses: Censuses,
    /// The gap for the events since the latest flush that could not be followed.
    unfollowed: Option<Gap>,
    /// When the latest cut began.
    cut_at: Nanos,
}

impl AsyncTasks {
    pub fn after(last_id: i64) -> Self {
        Self { last_image: last_id, ..Self::default() }
    }

    pub fn last_id(&self) -> i64 {
        self.last_image
    }

    /// Returns the task that a thread of this process carried at `ts`, if that is now or recent.
    #[inline]
    pub fn carried_at(&self, process: ProcessKey, key: ThreadKey, ts: Nanos) -> Option<AsyncId> {
        self.schedulers.get(&process)?.iter().find_map(|scheduler| scheduler.carried_at(key, ts))
    }

    fn all(&self) -> impl Iterator<Item = &Scheduler> {
        self.schedulers.values().flatten()
    }

    /// Returns the schedulers in order, so that the same records give the same rows.
    fn in_order(&mut self) -> Vec<&mut Scheduler> {
        let mut all = Vec::from_iter(self.schedulers.values_mut().flatten());
        all.sort_unstable_by_key(|scheduler| scheduler.image);
        all
    }
}

impl Model {
    /// Returns the task that the thread carried at `ts`, if the class `async` shows that.
    pub(super) fn carried_at(&self, key: ThreadKey, ts: Nanos) -> Option<AsyncId> {
        self.async_tasks.carried_at(self.registry.threads.get(&key)?.process, key, ts)
    }

    pub(super) fn async_event(&mut self, event: &AsyncEvent, frames: &[u64]) {
        let Some(runtime) = words::runtime(event.runtime).filter(|_| self.follows_async(event.ts))
        else {
            return;
        };
        let Some(thread) = self.registry.threads.get(&event.key) else {
            // The thread's description was lost, so the event may be any process's.
            if self.losses.any_since(Class::Lifecycle, self.start) {
                self.cut_async_tasks(self.now);
                self.note_unfollowed(self.now);
            }
            return;
        };
        let (process, task_id) = (thread.process, thread.task.filter(|_| thread.in_scope));
        let Some(task_id) = task_id else { return self.end_schedulers(process, false) };
        let Some(image) = self.async_id(process, runtime, 0).map(|id| id.image() as u32) else {
            return;
        };

        self.check_censuses(process, event);
        let stack = frames.first().and_then(|_| self.parked_stack(process, image, frames));

        let known = self.async_tasks.schedulers.get(&process).into_iter().flatten();
        // The record of an exec can be lost, but its new image cannot go unnoticed.
        if known.into_iter().any(|it| it.runtime == runtime && it.image != image) {
            self.end_schedulers(process, false);
        }
        let schedulers = self.async_tasks.schedulers.entry(process).or_default();
        let index = schedulers.iter().position(|it| it.runtime == runtime).unwrap_or_else(|| {
            schedulers.push(Scheduler::new(runtime, image, self.now));
            schedulers.len() - 1
        });
        let scheduler = &mut schedulers[index];
        let name = scheduler.names.of(event.entry, || {
            let process = self.registry.processes.get_mut(&process)?;
            ids::function_at(
                event.entry,
                runtime,
                &mut *self.host,
                process,
                self.now,
                &mut self.rows,
            )
        });
        let step = Step { event, now: self.now, task_id, name };
        let carried = || scheduler.run_on(event.key).map(|run| run.number);
        let number = Some(event.task).filter(|&number| number != 0).or_else(carried);
        let tasks_before = scheduler.tasks.len();
        let unseen_since = scheduler.apply(&step, &mut self.rows);
        if let Some(Task::Waiting(wait)) = stack.and_then(|_| scheduler.tasks.get_mut(&event.task))
        {
            wait.set_stack(stack);
        }
        self.async_tasks.tasks_at_most += scheduler.tasks.len();
        self.async_tasks.tasks_at_most -= tasks_before;
        if let Some(number) = number.filter(|_| self.requests.has_serving_tasks()) {
            let reason = match scheduler.tasks.get(&number) {
                Some(Task::Waiting(wait)) => wait.reason,
                _ => None,
            };
            self.note_scheduling(event, AsyncId::new(image, number), reason);
        }
        if let Some(since) = unseen_since {
            self.note_unfollowed(since);
        }
        if self.async_tasks.tasks_at_most > MAX_ASYNC_TASKS {
            self.forget_oldest_async_tasks();
        }
    }

    fn follows_async(&self, ts: u64) -> bool {
        let ts = ts as Nanos;
        self.phase == Phase::Recording
            && ts >= self.start.max(self.async_tasks.blindness.until)
            && self.classes.covers(OptionalClass::Async, ts)
    }
}
