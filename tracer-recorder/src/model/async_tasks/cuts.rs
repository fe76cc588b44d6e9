//! Ends rows wherever the events stop: at a loss, at the end of a thread or an image, and when
//! there are too many tasks.
//!
//! A lost event may be any task's, so a loss cuts them all. Each is followed again from its next
//! event, and no row spans an event that was not seen.

use tracer_common::async_tasks::end_of_marked_loss;
use tracer_format::schema::{AsyncState, Class, Gap, GapReason, Nanos};

use super::scheduler::Task;
use crate::model::Model;
use crate::records::{Loss, ProcessKey, Skipped, ThreadKey};

/// With more tasks than this, the quarter that has waited longest is forgotten.
pub const MAX_ASYNC_TASKS: usize = 400_000;

/// The time in which events may be lost without a further mark in their ring.
#[derive(Default)]
pub struct Blindness {
    pub until: Nanos,
    by_cpu: Vec<(u32, Nanos)>,
    /// Each CPU's count of lost events, as of its latest mark.
    totals: Vec<(u32, u64)>,
}

/// Returns the CPU's value in a short list, to which it is added if need be.
fn of_cpu<T: Default>(list: &mut Vec<(u32, T)>, cpu: u32) -> &mut T {
    let index = list.iter().position(|(known, _)| *known == cpu).unwrap_or_else(|| {
        list.push((cpu, T::default()));
        list.len() - 1
    });
    &mut list[index].1
}

impl Model {
    /// Handles a mark of lost events. Returns the time up to which their gap reaches so far.
    pub(in crate::model) fn async_loss(&mut self, cpu: u32, loss: &Loss) -> Nanos {
        let blindness = &mut self.async_tasks.blindness;
        let total = of_cpu(&mut blindness.totals, cpu);
        let has_grown = loss.total > *total;
        *total = loss.total.max(*total);
        let until = of_cpu(&mut blindness.by_cpu, cpu);
        // A ring that is quite full has no room for the mark, and the loss is then learned of late.
        let is_news = loss.phase == Loss::BEGINS || has_grown && loss.last as Nanos >= *until;
        if is_news {
            *until = end_of_marked_loss(loss.last) as Nanos;
        }
        if loss.phase == Loss::ENDED {
            *until = self.now.min(*until);
        }
        let reach = self.now.min(*until).max(self.start);
        blindness.until = blindness.by_cpu.iter().map(|&(_, until)| until).max().unwrap_or(0);
        if is_news {
            self.cut_async_tasks(self.past(loss.last));
        }
        reach
    }

    /// Handles a time without events for which the recorder knows the reason. A process that is not
    /// probed sends no events at all, so it has nothing to cut.
    pub(in crate::model) fn async_skipped(&mut self, skipped: &Skipped) {
        if ![Skipped::NOT_PROBED, Skipped::FILE_CHANGED].contains(&skipped.why) {
            self.cut_async_tasks(self.past(skipped.since));
        }
    }

    /// Cuts every task's run or wait at `end`, after which events are missing.
    pub(super) fn cut_async_tasks(&mut self, end: Nanos) {
        self.end_all_schedulers(end, AsyncState::Unknown);
    }

    /// Cuts every task's run or wait, because the class is disabled or the trace ends.
    pub(in crate::model) fn end_async_tasks(&mut self) {
        self.end_all_schedulers(self.now, AsyncState::Running);
    }

    fn end_all_schedulers(&mut self, end: Nanos, state: AsyncState) {
        let mut all = Vec::from_iter(self.async_tasks.schedulers.drain().flat_map(|(_, it)| it));
        all.sort_unstable_by_key(|scheduler| scheduler.image);
        all.into_iter().for_each(|scheduler| scheduler.cut(end, state, &mut self.rows));
        self.async_tasks.tasks_at_most = 0;
        self.requests.forget_scheduling();
    }

    /// Cuts the tasks of a process that has lost its probes.
    pub(in crate::model) fn unprobed(&mut self, pid: u32) {
        self.async_tasks.censuses.forget(pid);
        let found = self.registry.processes.iter().filter(|(_, process)| process.pid == pid);
        for process in Vec::from_iter(found.map(|(key, _)| *key)) {
            self.end_schedulers(process, false);
        }
    }

    /// Ends the tasks of a process whose image `is_gone`, or else is followed no further.
    pub(in crate::model) fn end_schedulers(&mut self, process: ProcessKey, is_gone: bool) {
        let state = if is_gone { AsyncState::Exited } else { AsyncState::Running };
        for scheduler in self.async_tasks.schedulers.remove(&process).into_iter().flatten() {
            scheduler.cut(self.now, state, &mut self.rows);
        }
    }

    /// Ends the task that a thread carries as it ends. The last thread takes all other tasks with it.
    pub(in crate::model) fn end_carrier(&mut self, key: ThreadKey, state: AsyncState) {
        let Some(process) = self.registry.threads.get(&key).map(|it| it.process) else { return };
        let Some(schedulers) = self.async_tasks.schedulers.get_mut(&process) else { return };
        for scheduler in schedulers {
            if let Some(run) = scheduler.end_run(key, self.now, state, &mut self.rows) {
                scheduler.tasks.remove(&run.number);
            }
            scheduler.carriers.remove(&key);
        }
        let threads = self.registry.processes.get(&process).into_iter().flat_map(|it| &it.threads);
        let mut threads = threads.filter_map(|key| self.registry.threads.get(key));
        if threads.all(|other| other.key == key || other.exited || !other.in_scope) {
            self.end_schedulers(process, true);
        }
    }

    /// Continues the thread's run under its new row in `tasks`.
    pub(in crate::model) fn redescribe_carrier(&mut self, key: ThreadKey) {
        let Some(thread) = self.registry.threads.get(&key) else { return };
        for scheduler in self.async_tasks.schedulers.get_mut(&thread.process).into_iter().flatten()
        {
            scheduler.split_run(key, self.now, AsyncState::Running, &mut self.rows);
            if let (Some(run), Some(task_id)) = (scheduler.run_on(key), thread.task) {
                run.task_id = task_id;
            }
        }
    }

    /// Notes that some task has no rows from `since` until now.
    pub(super) fn note_unfollowed(&mut self, since: Nanos) {
        let ts = self.async_tasks.unfollowed.as_ref().map_or(since, |gap| gap.ts.min(since));
        self.async_tasks.unfollowed = Some(gap(ts, self.now, GapReason::KernelSkipped));
    }

    /// Makes the rows of all runs up to now, and of the waits before them.
    pub(in crate::model) fn flush_async_tasks(&mut self) {
        for scheduler in self.async_tasks.in_order() {
            scheduler.split_runs(self.now, AsyncState::Running, &mut self.rows);
            scheduler.tasks.shrink_to(2 * scheduler.tasks.len());
        }
        self.rows.gaps.extend(self.async_tasks.unfollowed.take());
    }

    /// Keeps the number of tasks within its limit. A forgotten task's wait is cut, and goes on in
    /// another row once the task is heard of again.
    pub(super) fn forget_oldest_async_tasks(&mut self) {
        let tasks = &mut self.async_tasks;
        tasks.tasks_at_most = tasks.all().map(|scheduler| scheduler.tasks.len()).sum();
        let mut times = Vec::from_iter(tasks.all().flat_map(|it| it.waits().map(|it| it.1.since)));
        if tasks.tasks_at_most <= MAX_ASYNC_TASKS || times.is_empty() {
            return;
        }
        let mut left = times.len().div_ceil(4);
        let newest = *times.select_nth_unstable(left - 1).1;
        for scheduler in tasks.in_order() {
            let old = scheduler.waits().filter(|(_, wait)| wait.since <= newest);
            let mut old = Vec::from_iter(old.map(|(number, wait)| (wait.since, number)));
            old.sort_unstable();
            for (_, number) in old.into_iter().take(left) {
                if let Some(Task::Waiting(wait)) = scheduler.tasks.remove(&number) {
                    scheduler.end_wait(number, &wait, self.now, false, &mut self.rows);
                    (scheduler.known_since, left) = (self.now, left - 1);
                }
            }
        }
        tasks.tasks_at_most = tasks.all().map(|scheduler| scheduler.tasks.len()).sum();
        self.rows.gaps.push(gap(self.now, self.now, GapReason::RateLimited));
    }
}

pub fn gap(ts: Nanos, end: Nanos, reason: GapReason) -> Gap {
    Gap { ts, dur: end - ts, cpu: None, class: Class::Async, reason, lost: None }
}
