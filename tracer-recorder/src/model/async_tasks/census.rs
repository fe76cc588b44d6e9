//! Gives waits to the goroutines that parked before their process was followed, or before a loss.
//! In a hang no event would ever name them.
//!
//! The host reads them from the process's memory, at a time that the model has yet to reach. So they
//! are held until it has, and then only count if no event has named them.

use std::collections::{BTreeMap, HashMap};

use tracer_common::async_tasks::{AsyncLayout, async_event, async_runtime};
use tracer_common::goroutines::GoLayout;
use tracer_format::schema::{AsyncRuntime, AsyncState, GapReason, Nanos, OptionalClass, TaskId};
use tracer_symbols::ParkedGoroutine;

use super::cuts::{MAX_ASYNC_TASKS, gap};
use super::scheduler::{Scheduler, Task};
use super::wait::Waiting;
use super::{ids, words};
use crate::model::tasks::target;
use crate::model::{Model, Phase};
use crate::records::{AsyncEvent, AsyncFollowed, ProcessKey};

/// A census holds the model up, and so can cause the next loss. They are at least this far apart.
const MIN_INTERVAL: Nanos = 30_000_000_000;

#[derive(Default)]
pub struct Censuses {
    /// The layout of each followed process, and when its latest census was, by pid.
    followed: BTreeMap<u32, (GoLayout, Option<Nanos>)>,
    held: Vec<Held>,
}

impl Censuses {
    pub fn forget(&mut self, pid: u32) {
        self.followed.remove(&pid);
    }
}

struct Held {
    pid: u32,
    process: ProcessKey,
    /// These two tell the scheduler from any that replaces it.
    image: u32,
    known_since: Nanos,
    until: Nanos,
    parked: HashMap<u64, ParkedGoroutine>,
}

impl Model {
    pub(in crate::model) fn async_followed(
        &mut self,
        record: &AsyncFollowed,
        layout: &AsyncLayout,
    ) {
        if record.runtime == async_runtime::GO {
            self.async_tasks.censuses.followed.insert(record.pid, (*GoLayout::of(layout), None));
            self.take_census_if_due(record.pid);
        }
    }

    /// Takes the censuses that are due, and applies those whose time the model has reached.
    pub(in crate::model) fn keep_censuses(&mut self) {
        self.apply_censuses();
        for pid in Vec::from_iter(self.async_tasks.censuses.followed.keys().copied()) {
            self.take_census_if_due(pid);
        }
    }

    /// Must be called before the event is handled.
    #[inline]
    pub(super) fn check_censuses(&mut self, process: ProcessKey, event: &AsyncEvent) {
        if self.async_tasks.censuses.held.is_empty() {
            return;
        }
        self.apply_censuses();
        // Any other event leaves its task known.
        if event.event == async_event::EXIT {
            let held = self.async_tasks.censuses.held.iter_mut();
            held.filter(|it| it.process == process)
                .for_each(|it| _ = it.parked.remove(&event.task));
        }
    }

    /// Returns the process, and one of its threads in the scope.
    fn member_of(&mut self, pid: u32) -> Option<(ProcessKey, TaskId)> {
        let keys = Vec::from_iter(self.registry.process_of_pid(pid)?.threads.iter().copied());
        let threads = keys.iter().filter_map(|key| self.registry.threads.get(key));
        let members =
            threads.filter(|it| it.in_scope).filter_map(|it| Some((it.process, it.task?)));
        members.min_by_key(|&(_, task_id)| task_id)
    }

    fn take_census_if_due(&mut self, pid: u32) -> Option<()> {
        if self.phase != Phase::Recording {
            return None;
        }
        let Some((process, _)) = self.member_of(pid) else {
            return self.async_tasks.censuses.followed.remove(&pid).and(None);
        };
        let is_seen = self.follows_async(self.now as u64);
        let tasks = &mut self.async_tasks;
        let (layout, taken_at) = tasks.censuses.followed.get_mut(&pid)?;
        // After a loss, only a new event shows that the process still has its probes.
        let is_due = taken_at.is_none_or(|taken_at| {
            taken_at < tasks.blindness.until
                && self.now - taken_at >= MIN_INTERVAL
                && tasks.schedulers.contains_key(&process)
        });
        if !(is_seen && is_due) {
            return None;
        }
        *taken_at = Some(self.now);
        let target = target(&*self.host, self.registry.processes.get(&process)?, self.now);
        let census = self.host.go_census(target, layout)?;
        if !census.is_whole {
            self.rows.gaps.push(gap(self.now, self.now, GapReason::Filtered));
        }

        let image = self.async_id(process, AsyncRuntime::Go, 0)?.image() as u32;
        let schedulers = self.async_tasks.schedulers.entry(process).or_default();
        if !schedulers.iter().any(|it| it.runtime == AsyncRuntime::Go) {
            schedulers.push(Scheduler::new(AsyncRuntime::Go, image, self.now));
        }
        let known_since = schedulers.iter().find(|it| it.image == image)?.known_since;
        let parked = census.parked.into_iter().map(|it| (it.id, it)).collect();
        let held = Held { pid, process, image, known_since, until: census.ended_at, parked };
        self.async_tasks.censuses.held.push(held);
        Some(())
    }

    fn apply_censuses(&mut self) {
        let now = self.now;
        let ripe = self.async_tasks.censuses.held.extract_if(.., |held| held.until <= now);
        for held in Vec::from_iter(ripe) {
            self.apply_census(held);
        }
    }

    fn apply_census(&mut self, held: Held) -> Option<()> {
        let (process, task_id) = self.member_of(held.pid).filter(|it| it.0 == held.process)?;
        let wants_stacks = self.classes.on.has(OptionalClass::WaitStacks);
        let mut parked = Vec::from_iter(held.parked.into_values());
        parked.sort_unstable_by_key(|it| it.id);
        for found in parked {
            let frames = found.frames.filter(|_| wants_stacks);
            let stack = frames.and_then(|frames| self.parked_stack(process, held.image, &frames));
            let mut schedulers = self.async_tasks.schedulers.get_mut(&process)?.iter_mut();
            let scheduler = schedulers
                .find(|it| (it.image, it.known_since) == (held.image, held.known_since))?;
            if scheduler.tasks.contains_key(&found.id) {
                continue;
            }
            let name = scheduler.names.of(found.entry, || {
                let process = self.registry.processes.get_mut(&process)?;
                let host = &mut *self.host;
                ids::function_at(
                    found.entry,
                    AsyncRuntime::Go,
                    host,
                    process,
                    self.now,
                    &mut self.rows,
                )
            });
            let mut wait = Waiting::new(held.known_since, AsyncState::Parked, task_id, name);
            (wait.reason, wait.detail, wait.cut) =
                (words::reason(found.reason), found.detail, true);
            wait.set_stack(stack);
            scheduler.tasks.insert(found.id, Task::Waiting(wait));
            self.async_tasks.tasks_at_most += 1;
        }
        if self.async_tasks.tasks_at_most > MAX_ASYNC_TASKS {
            self.forget_oldest_async_tasks();
        }
        Some(())
    }
}
