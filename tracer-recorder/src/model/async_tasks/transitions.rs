//! What each event does to its task.
//!
//! Events come from several CPUs, and a probe fires a little before or after the change that it
//! reports. So a task can be made ready just before it parks, or just after it has started.

use tracer_common::async_tasks::{async_event, ready_source};
use tracer_common::goroutines;
use tracer_format::schema::{AsyncRuntime, AsyncState, Nanos, Rows, TaskId, WakeSource};

use super::ids::NameIndex;
use super::scheduler::{Running, Scheduler, Task, detail};
use super::wait::{Waiting, Wake};
use super::words;
use crate::records::{AsyncEvent, ThreadKey};

/// An event, with what the model knows of it.
pub struct Step<'a> {
    pub event: &'a AsyncEvent,
    pub now: Nanos,
    /// The row of the thread on which it happened.
    pub task_id: TaskId,
    pub name: Option<NameIndex>,
}

impl Step<'_> {
    /// Returns the time that the event speaks of, which can be earlier than its own.
    fn dated(&self) -> Nanos {
        (self.event.ts as Nanos).min(self.now) - self.event.lateness() as Nanos
    }

    /// Works like [`Self::dated`], for the end of a row. Unless the event is dated back, this is the
    /// model's time, which never goes back.
    fn edge(&self) -> Nanos {
        self.now - self.event.lateness() as Nanos
    }
}

impl Running {
    /// Returns the wait that follows the run, which `left` has ended if that was seen.
    fn next_wait(&self, state: AsyncState, left: Option<&Step>) -> Waiting {
        let name = self.name.or(left.and_then(|step| step.name));
        let mut wait = Waiting::new(self.since, state, self.task_id, name);
        left.inspect(|step| wait.explain(step.event));
        if let Some((wake, event)) = &self.early_wake {
            wait.make_ready(*wake, event);
        }
        wait
    }
}

impl Scheduler {
    /// Handles an event. If it shows that its task did something unseen, this returns the time
    /// since which that task has no row.
    pub fn apply(&mut self, step: &Step, rows: &mut Rows) -> Option<Nanos> {
        let event = step.event;
        match event.event {
            async_event::SPAWN => self.spawn(step, rows),
            async_event::START => self.start(step, rows),
            async_event::PARK => return self.leave(step, AsyncState::Parked, rows),
            async_event::YIELD => return self.leave(step, AsyncState::Yielded, rows),
            async_event::EXIT => return self.leave(step, AsyncState::Exited, rows),
            async_event::READY => self.ready(step),
            async_event::STOP_WORLD => {
                self.pauses.begin(step.edge(), words::reason(event.reason), detail(event.detail));
            }
            async_event::START_WORLD => self.pauses.end(step.edge()),
            _ => {}
        }
        None
    }

    fn wake_by(&self, step: &Step, source: Option<WakeSource>) -> Wake {
        let by_task = source == Some(WakeSource::Task);
        let ts = step.dated();
        let async_id = by_task.then(|| self.carried_at(step.event.key, ts)).flatten();
        Wake { ts: Some(ts), source, async_id, task_id: by_task.then_some(step.task_id) }
    }

    /// Returns the wait of a task that is first seen in the middle of its life.
    fn found_waiting(&self, step: &Step, state: AsyncState) -> Waiting {
        // A coroutine's creation is not reported, so it may not have existed until now.
        let is_coroutine = step.event.detail == const { goroutines::detail("coroutine") };
        let since = if is_coroutine { step.now } else { self.known_since };
        let mut wait = Waiting::new(since, state, step.task_id, step.name);
        wait.cut = true;
        wait
    }

    fn spawn(&mut self, step: &Step, rows: &mut Rows) {
        // A build of tokio may show the spawns on only some of its schedulers.
        self.sees_spawns = self.runtime != AsyncRuntime::Tokio;
        let number = step.event.task;
        let mut since = step.edge().max(self.known_since);
        match self.tasks.get(&number) {
            None => {}
            // Another thread has taken the task before its creator's probe fired.
            Some(Task::Running(_)) => return,
            Some(Task::Waiting(wait)) if wait.since >= since => return,
            // The number is used again, and the end of its earlier task was not seen.
            Some(Task::Waiting(wait)) => {
                self.end_wait(number, wait, step.now, false, rows);
                since = step.now;
            }
        }
        let mut wait = Waiting::new(since, AsyncState::New, step.task_id, step.name);
        wait.wake = Some(Box::new(self.wake_by(step, words::source(step.event.source))));
        self.tasks.insert(number, Task::Waiting(wait));
    }

    fn start(&mut self, step: &Step, rows: &mut Rows) {
        let Step { event, now, task_id, .. } = *step;
        self.displace(event.key, now, rows);
        if let Some(&Task::Running(other)) = self.tasks.get(&event.task) {
            self.displace(other, now, rows);
            self.carriers.entry(other).or_default().displaced = Some(event.task);
        }
        let has_parked =
            words::reason(event.reason).is_some() || event.source > ready_source::CALLER;
        let mut held = match self.tasks.insert(event.task, Task::Running(event.key)) {
            Some(Task::Waiting(wait)) => Some(wait),
            _ if has_parked => Some(self.found_waiting(step, AsyncState::Parked)),
            _ if self.sees_spawns => Some(self.found_waiting(step, AsyncState::Unknown)),
            // It may be new, and then it has not waited since the probes were placed.
            _ => None,
        };
        let name = held.as_ref().and_then(|wait| wait.name).or(step.name);
        if let Some(wait) = &mut held {
            wait.name = name;
            wait.explain(event);
            // The thread that starts a task is not the one that made it ready.
            let source = words::source(event.source).filter(|&it| it != WakeSource::Task);
            let ts = (event.lateness() != 0).then(|| step.dated());
            if source.is_some() || ts.is_some() {
                wait.make_ready(Wake { ts, source, ..Wake::default() }, event);
            }
        }
        let number = event.task;
        let run = Running { number, began: now, since: now, task_id, name, held, early_wake: None };
        let carrier = self.carriers.entry(event.key).or_default();
        (carrier.run, carrier.displaced) = (Some(run), None);
    }

    /// Ends the run of a task that has left this thread unseen, by now at the latest.
    fn displace(&mut self, key: ThreadKey, now: Nanos, rows: &mut Rows) {
        if let Some(run) = self.end_run(key, now, AsyncState::Unknown, rows) {
            let wait = run.next_wait(AsyncState::Unknown, None);
            self.tasks.insert(run.number, Task::Waiting(wait));
        }
    }

    fn leave(&mut self, step: &Step, mut state: AsyncState, rows: &mut Rows) -> Option<Nanos> {
        let (event, key) = (step.event, step.event.key);
        let carried = self.run_on(key).map(|run| (run.number, run.early_wake));
        let Some((number, early_wake)) = carried.filter(|it| [0, it.0].contains(&event.task))
        else {
            return match state {
                _ if event.task == 0 => None,
                AsyncState::Exited => self.cancel(step, rows),
                _ => self.leave_unstarted(step, state, rows),
            };
        };
        let id = Some(self.id(number));
        // A task that wakes itself only lets others go first.
        if state == AsyncState::Parked && early_wake.is_some_and(|(wake, _)| wake.async_id == id) {
            state = AsyncState::Yielded;
        }
        let run = self.end_run(key, step.edge(), state, rows)?;
        if state == AsyncState::Exited {
            self.tasks.remove(&number);
            return None;
        }
        self.tasks.insert(number, Task::Waiting(run.next_wait(state, Some(step))));
        None
    }

    /// Handles the end of a task that the thread does not carry, as when a runtime shuts down.
    fn cancel(&mut self, step: &Step, rows: &mut Rows) -> Option<Nanos> {
        let number = step.event.task;
        match self.tasks.remove(&number)? {
            Task::Running(other) => drop(self.end_run(other, step.now, AsyncState::Exited, rows)),
            Task::Waiting(wait) => self.end_wait(number, &wait, step.now, false, rows),
        }
        None
    }

    /// Handles a task that leaves a thread on which it was not seen to start.
    fn leave_unstarted(
        &mut self,
        step: &Step,
        state: AsyncState,
        rows: &mut Rows,
    ) -> Option<Nanos> {
        let Step { event, now, .. } = *step;
        // Another thread has started the task before the probe on this one fired.
        if self.carriers.get_mut(&event.key).and_then(|it| it.displaced.take()) == Some(event.task)
        {
            return None;
        }
        if let Some(&Task::Running(other)) = self.tasks.get(&event.task) {
            self.displace(other, now, rows);
        }
        self.displace(event.key, now, rows);
        let mut wait = Waiting::new(now, state, step.task_id, step.name);
        wait.explain(event);
        let mut unseen_since = None;
        if let Some(Task::Waiting(before)) = self.tasks.get(&event.task) {
            (wait.name, unseen_since) = (before.name.or(wait.name), Some(before.since));
        }
        self.tasks.insert(event.task, Task::Waiting(wait));
        unseen_since.filter(|&since| since < now)
    }

    fn ready(&mut self, step: &Step) {
        let event = step.event;
        let wake = self.wake_by(step, words::source(event.source));
        let found = Task::Waiting(self.found_waiting(step, AsyncState::Parked));
        let wait = match self.tasks.entry(event.task).or_insert(found) {
            Task::Waiting(wait) => Some(wait),
            Task::Running(key) => match self.carriers.get_mut(key).and_then(|it| it.run.as_mut()) {
                // The record is late, and belongs to the wait that has just ended.
                Some(run) if (event.ts as Nanos) < run.began => run.held.as_mut(),
                Some(run) => {
                    run.early_wake.get_or_insert((wake, *event));
                    None
                }
                None => None,
            },
        };
        if let Some(wait) = wait {
            wait.name = wait.name.or(step.name);
            wait.make_ready(wake, event);
        }
    }
}
