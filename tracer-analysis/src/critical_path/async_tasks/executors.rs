//! Follows a task that is ready to whatever kept its runtime's threads from running it.
//!
//! No record says which queue the task stood in. The best evidence is the thread that at last ran it.

use anyhow::Result;

use super::event::Event;
use super::history::Who;
use crate::blocked::{Parked, is_multiplexer};
use crate::critical_path::activity::{Activity, ActivityFields, WaitFields};
use crate::critical_path::cursor::{Visit, Walk};
use crate::critical_path::path::Part;
use tracer_format::schema::{AsyncId, AsyncRuntime, Nanos, State, WakeSource};

/// An idle thread leads to the one that woke it, this many times.
const MAX_HOPS: usize = 4;
/// Go starts a thread for each goroutine in a system call, so only this many are searched.
const MAX_SEARCHED: usize = 256;

/// The wakeups of one poll lie within this time.
const MAX_POLL: Nanos = 1_000_000;
/// By default, a busy worker of tokio polls after this many runs.
const RUNS_PER_POLL: usize = 61;

/// What one of a runtime's threads is doing.
#[derive(Clone, Copy)]
struct Executor {
    task: usize,
    carried: Option<AsyncId>,
    /// It is neither running nor kept from running.
    is_blocked: bool,
    is_polling: bool,
    waker: Option<usize>,
}

impl Walk {
    /// Takes a step in the `wait` of a task that has been ready since `ready`.
    pub(super) fn step_ready(&mut self, visit: Visit, wait: Event, ready: Nanos) -> Result<()> {
        let mut since = ready.max(visit.floor);
        let holder = self.holder(&wait, &mut since)?;
        self.step_behind(visit, (wait, Parked::Ready), holder, since)
    }

    /// Takes a step in a `wait` that tokio's next poll ended, if no thread was free to poll until then.
    /// The bytes came, or the timer ran out, at some unknown time before that. Returns whether it did.
    pub(super) fn step_unpolled(&mut self, visit: Visit, wait: Event) -> Result<bool> {
        let (image, tasks) = (wait.id().image(), &self.path.tasks);
        let source = self.wait_fields(wait.fields).and_then(|it| it.source);
        let threads = tasks.executors.get(&image).map_or(0, Vec::len).min(MAX_SEARCHED);
        let is_next = tasks.polls.get(&image).is_some_and(|poll| {
            wait.woke.saturating_sub(poll.ts) <= MAX_POLL && poll.runs <= RUNS_PER_POLL * threads
        });
        if !is_next || !matches!(source, Some(WakeSource::Net | WakeSource::Timer)) {
            return Ok(false);
        }
        let mut since = wait.ts.max(visit.floor).max(self.path.tasks.last_change()?);
        for index in 0..threads {
            if self.executor(self.path.tasks.executors[&image][index], &mut since)?.is_polling {
                return Ok(false);
            }
        }
        let Some(holder) = self.holder(&wait, &mut since)?.filter(|_| since < self.now) else {
            return Ok(false);
        };
        self.step_behind(visit, (wait, Parked::Unpolled), Some(holder), since).map(|()| true)
    }

    fn step_behind(
        &mut self,
        visit: Visit,
        (wait, why): (Event, Parked),
        holder: Option<Executor>,
        since: Nanos,
    ) -> Result<()> {
        let stack =
            self.path.history.fields[wait.fields as usize].wait.as_ref().and_then(|it| it.stack);
        let queued = WaitFields { stack, ..WaitFields::parked(why) };
        let fields =
            ActivityFields { task: visit.task, cpu: None, wait: Some(queued), limit: None };
        let fields = self.path.history.fields.insert_full(fields).0 as u32;
        let activity = Activity { fields, ..wait.activity() };
        let who =
            |it: &Executor| it.carried.map_or(Who::Thread(self.thread_of(it.task)), Who::Task);
        match holder.filter(|it| self.is_new(who(it))) {
            Some(Executor { task, carried, .. }) => {
                self.enter(
                    visit,
                    &activity,
                    Visit { async_id: carried, ..Visit::new(task, since) },
                );
                Ok(())
            }
            None => self.emit(visit, Part::Blocked, since, activity),
        }
    }

    /// Finds the thread that the task waits for. `since` is raised to the time from which that holds.
    fn holder(&mut self, wait: &Event, since: &mut Nanos) -> Result<Option<Executor>> {
        let life = self.path.tasks.lives.get(wait.id());
        let is_go = life.is_some_and(|it| it.runtime == AsyncRuntime::Go);
        let mut executor = self.executor(wait.task as usize, since)?;
        for _ in 0..MAX_HOPS {
            let is_own = |&it: &usize| self.processes[it] == self.processes[executor.task];
            let is_idle = executor.is_blocked && executor.carried.is_none();
            let Some(waker) = executor.waker.filter(is_own).filter(|_| is_idle && !is_go) else {
                break;
            };
            executor = self.executor(waker, since)?;
        }
        // Go takes the right to run from a thread that blocks, and gives it to another.
        if is_go && executor.is_blocked {
            let mut without_task = None;
            for index in 0..MAX_SEARCHED {
                let all = self.path.tasks.executors.get(&wait.id().image());
                let Some(&task) = all.and_then(|all| all.get(index)) else { break };
                match self.executor(task, since)? {
                    other if other.is_blocked => {}
                    other if other.carried.is_some() => return Ok(Some(other)),
                    other => without_task = Some(other),
                }
            }
            executor = without_task.unwrap_or(executor);
        }
        Ok(Some(executor).filter(|it| !it.is_blocked || it.carried.is_some()))
    }

    fn executor(&mut self, task: usize, since: &mut Nanos) -> Result<Executor> {
        let (thread, now) = (self.thread_of(task), self.now);
        let (carried, changed) = self.path.tasks.carried(thread, now)?;
        *since = changed.max(*since);
        let Some(activity) = self.path.history.before(thread, now)? else {
            return Ok(Executor {
                task,
                carried,
                is_blocked: true,
                is_polling: false,
                waker: None,
            });
        };
        let fields = self.path.history.fields_of(&activity);
        let wait = fields.wait.as_ref();
        let is_woken = now > activity.woke;
        *since = (*since).max(if is_woken { activity.woke } else { activity.ts });
        let is_blocked = !is_woken && wait.is_some_and(|it| it.state != State::Stopped);
        let is_polling =
            is_blocked && wait.and_then(|it| it.syscall.as_deref()).is_some_and(is_multiplexer);
        Ok(Executor {
            task: fields.task,
            carried,
            is_blocked,
            is_polling,
            waker: wait.and_then(|it| it.waker),
        })
    }
}
