//! Adds to a wait what other records tell of it: its stack, and when the bytes came that it
//! waited for.

use tracer_format::schema::{AsyncId, AsyncState, Nanos, ParkReason, WakeSource};

use super::AsyncTasks;
use super::scheduler::Task;
use super::wait::{Waiting, Wake};
use crate::model::Model;
use crate::records::{AsyncArrival, ProcessKey, StackRecord, Stacks, ThreadKey};

/// Bytes can arrive between a task's last look at its socket and its parking. Any that came longer
/// before than this were not what it parked for.
const PARKING: Nanos = 1_000_000;

impl AsyncTasks {
    /// Returns the wait that the task was in at `ts`, or had just left, if it has no row yet.
    fn wait_of(&mut self, process: ProcessKey, number: u64, ts: Nanos) -> Option<&mut Waiting> {
        let mut schedulers = self.schedulers.get_mut(&process)?.iter_mut();
        let scheduler = schedulers.find(|it| it.tasks.contains_key(&number))?;
        let wait = match scheduler.tasks.get_mut(&number)? {
            Task::Waiting(wait) => wait,
            Task::Running(key) => scheduler.carriers.get_mut(key)?.run.as_mut()?.held.as_mut()?,
        };
        (wait.since <= ts).then_some(wait)
    }

    /// Returns the task that the thread carries, the wait before its run, and when that ended.
    fn held_by(
        &mut self,
        process: ProcessKey,
        key: ThreadKey,
    ) -> Option<(AsyncId, &mut Waiting, Nanos)> {
        self.schedulers.get_mut(&process)?.iter_mut().find_map(|scheduler| {
            let image = scheduler.image;
            let run = scheduler.run_on(key)?;
            Some((AsyncId::new(image, run.number), run.held.as_mut()?, run.began))
        })
    }
}

impl Model {
    pub(in crate::model) fn async_stack(&mut self, record: &StackRecord, stacks: Stacks) {
        let Some(process) = self.registry.threads.get(&record.key).map(|it| it.process) else {
            return;
        };
        // The model's time is what waits begin at, and a record that comes late is moved to it.
        let (number, now) = (record.period, self.now);
        if self.async_tasks.wait_of(process, number, now).is_none() {
            return;
        }
        let stack = self.stack(process, &[], stacks.user);
        if let Some(wait) = self.async_tasks.wait_of(process, number, now) {
            wait.set_stack(stack);
        }
    }

    /// Handles a task's first read after it resumed. If the network poller had made it ready, it
    /// really was ready when those bytes arrived, and whoever sent them is its waker.
    pub(in crate::model) fn async_arrival(&mut self, record: &AsyncArrival) {
        let Some(process) = self.registry.threads.get(&record.key).map(|it| it.process) else {
            return;
        };
        let arrived = record.arrived_at as Nanos;
        let Some((id, wait, end)) = self.async_tasks.held_by(process, record.key) else { return };
        let seen = wait.wake.as_deref().copied().unwrap_or_default();
        let is_by_poller = match seen.source {
            None => wait.reason == Some(ParkReason::Net),
            source => source == Some(WakeSource::Net),
        };
        let could_wake =
            arrived >= wait.since - PARKING && arrived <= seen.ts.map_or(end, |ts| ts.min(end));
        if !(is_by_poller && could_wake && wait.state == AsyncState::Parked) {
            return;
        }
        // The wake is placed within the wait, so an earlier sender would be met at the wrong time.
        let is_within = arrived >= wait.since;
        let async_id = self.carried_at(record.sender, arrived).filter(|_| is_within);
        let task_id = (is_within && async_id != Some(id))
            .then(|| self.registry.task_at(record.sender, arrived, &mut self.rows))
            .flatten();
        let source = Some(if task_id.is_some() { WakeSource::Task } else { WakeSource::Net });
        let async_id = task_id.and(async_id);
        if let Some((_, wait, _)) = self.async_tasks.held_by(process, record.key) {
            wait.wake = Some(Box::new(Wake { ts: Some(arrived), source, async_id, task_id }));
            wait.reason = wait.reason.or(Some(ParkReason::Net));
        }
    }
}
