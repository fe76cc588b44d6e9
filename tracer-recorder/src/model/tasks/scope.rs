//! Takes threads into and out of the scope, which begins and ends their runs and waits.
//!
//! When a whole process changes its cgroup, the kernel describes only the leader at once. The other
//! threads are moved here, or when their own descriptions arrive.

use std::sync::Arc;

use tracer_format::schema::{Class, Ended, Gap, GapReason, Name, Nanos, OptionalClass, State};

use crate::containers::Container;
use crate::model::Model;
use crate::model::state::{Activity, Blocked, CgroupMove, Description, ThrottledTime};
use crate::records::{Status, Task, ThreadKey};

impl Model {
    /// Takes a thread that has just been described into the scope.
    pub(super) fn enter(&mut self, task: &Task, description: Description) {
        // A thread that moved with its leader is described only at its next switch or task scan, so
        // its entry is dated back to the move.
        let moved_in = self.registry.processes.get(&task.process).and_then(|p| p.moved_in.as_ref());
        let moved_in = moved_in.filter(|CgroupMove { ts, destination }| {
            task.cause == Task::DISCOVERED
                && *destination == description.cgroup
                && !self.losses.any_since(Class::Lifecycle, *ts)
        });
        let since = moved_in.map_or(self.now, |moved| moved.ts);
        self.enter_as(task.key, description, since, state_of(task));
        if let Some(since) = self.registry.threads.get(&task.key).map(|thread| thread.since) {
            self.take_early_samples(task.ids.tid, since);
        }
    }

    /// Notes that a whole process has moved. Returns since when its threads have been in this
    /// cgroup.
    pub(super) fn note_move(
        &mut self,
        leader: &Task,
        was_in_scope: bool,
        cgroup: &Option<Name>,
    ) -> Nanos {
        let process = self.registry.processes.get_mut(&leader.process);
        let Some(process) = process.filter(|_| leader.cause == Task::GROUP_MOVED) else {
            return self.now;
        };
        let in_scope = leader.flags & Task::IN_SCOPE != 0;
        let unscanned_move = process
            .moved_in
            .as_ref()
            .filter(|moved| process.brought_threads && moved.ts > self.task_scan_began);
        match unscanned_move {
            // Under cgroup v1 a process is moved once for each hierarchy.
            Some(CgroupMove { ts, destination }) if in_scope && destination == cgroup => {
                return *ts;
            }
            // The process moves on before a task scan has found its other threads, so their time
            // here is missing.
            Some(&CgroupMove { ts, .. }) => {
                let ts = ts.max(self.start);
                let class = Class::Lifecycle;
                let reason = GapReason::KernelSkipped;
                // This gap bypasses `Losses`: no record was lost, so later records are not in
                // doubt.
                self.rows.gaps.push(Gap {
                    ts,
                    dur: self.now - ts,
                    cpu: None,
                    class,
                    reason,
                    lost: None,
                });
            }
            None => {
                process.brought_threads = !was_in_scope && leader.flags & Task::HAS_THREADS != 0
            }
        }
        self.now
    }

    /// Resumes the runs and waits of an untracked thread, from the state in its description.
    pub(super) fn resume_tracking(&mut self, task: &Task) {
        let sched = self.classes.covers(OptionalClass::Sched, task.ts as Nanos);
        if let Some(thread) = self.registry.in_scope_mut(task.key)
            && sched
            && std::mem::take(&mut thread.untracked)
            && matches!(thread.activity, Activity::Unknown)
        {
            let state = self.unknown_if_cpu_busy(state_of(task));
            self.assume(task.key, self.now, state);
        }
    }

    /// Replaces a state of running by an unknown one if another thread is on that CPU.
    fn unknown_if_cpu_busy(&mut self, state: Result<u32, Blocked>) -> Result<u32, Blocked> {
        state.and_then(|cpu| match self.cpus.get(cpu).current {
            None => Ok(cpu),
            Some(_) => Err(Blocked::plain(State::Unknown)),
        })
    }

    /// Takes a thread into the scope as of `since`. `state` is its CPU, or why it does not run.
    fn enter_as(
        &mut self,
        key: ThreadKey,
        description: Description,
        since: Nanos,
        state: Result<u32, Blocked>,
    ) {
        let state = self.unknown_if_cpu_busy(state);
        let Some(thread) = self.registry.threads.get(&key) else { return };
        let free_since = state.map_or(0, |cpu| self.cpus.get(cpu).free_since);
        let since = since.max(thread.accounted_until).max(free_since);
        self.registry.set_in_scope(key, true);
        self.registry.redescribe(key, description, since);
        self.registry.task(key, &mut self.rows);
        if self.classes.on.has(OptionalClass::Sched) {
            self.assume(
                key,
                since.max(self.classes.on_since[OptionalClass::Sched as usize]),
                state,
            );
        }
    }

    /// Begins a run or a wait whose switch was not seen.
    fn assume(&mut self, key: ThreadKey, since: Nanos, state: Result<u32, Blocked>) {
        let Some(thread) = self.registry.in_scope_mut(key) else { return };
        match state {
            Ok(cpu) => thread.begin_run(since, cpu, true, &mut self.cpus),
            Err(blocked) => thread.begin_wait(since, blocked, true),
        }
        if let Activity::Waiting(waiting) = &mut thread.activity {
            waiting.assumed = true;
            // If it is blocked, all of its time in a queue is still to come.
            if !matches!(waiting.blocked.state, State::Preempted | State::Unknown) {
                waiting.throttled = ThrottledTime::SoFar(0);
            }
        }
    }

    /// Cuts what the thread has open at `end`, and gives it a row in `tasks` for its time outside.
    pub(super) fn leave_scope(&mut self, key: ThreadKey, description: Description, end: Nanos) {
        self.close(key, end);
        let Some(thread) = self.registry.threads.get_mut(&key) else { return };
        thread.accounted_until = thread.accounted_until.max(end);
        let since = thread.accounted_until.max(thread.since);
        self.registry.set_in_scope(key, false);
        self.registry.redescribe(key, description, since);
        self.registry.task(key, &mut self.rows);
    }

    /// Cuts what the thread has open, since the trace follows the thread no further.
    pub(in crate::model) fn close(&mut self, key: ThreadKey, end: Nanos) {
        self.end_calls(key, Ended::Cut);
        if let Some(process) = self.registry.threads.get(&key).map(|thread| thread.process) {
            self.end_schedulers(process, false);
        }
        if let Some(thread) = self.registry.in_scope_mut(key) {
            thread.interrupt(end, State::Running, &mut self.cpus, &mut self.rows);
        }
    }

    /// Applies a leader's cgroup move to the other threads, for which the kernel sends no record
    /// yet.
    pub(super) fn move_other_threads(
        &mut self,
        leader: &Task,
        place: (Option<Name>, Option<Arc<Container>>),
        since: Nanos,
    ) {
        let in_scope = leader.flags & Task::IN_SCOPE != 0;
        let Some(process) = self.registry.processes.get_mut(&leader.process) else { return };
        process.moved_in = in_scope.then(|| CgroupMove { ts: since, destination: place.0.clone() });
        let others: Vec<_> =
            process.threads.iter().copied().filter(|&key| key != leader.key).collect();
        for key in others {
            let Some(thread) = self.registry.threads.get_mut(&key) else { continue };
            let (cgroup, container) = place.clone();
            let description = Description { cgroup, container, ..thread.description.clone() };
            match (thread.in_scope, in_scope) {
                (true, false) => {
                    thread.activity_before_move = Some(thread.activity);
                    self.leave_scope(key, description, self.now);
                }
                // A thread that leaves and returns without a switch sees no change, so no
                // description will come.
                (false, true) => match thread.activity_before_move.take() {
                    Some(Activity::Running { cpu, .. }) => {
                        self.enter_as(key, description, self.now, Ok(cpu))
                    }
                    Some(Activity::Waiting(waiting)) => {
                        self.enter_as(key, description, self.now, Err(waiting.blocked));
                    }
                    Some(Activity::Unknown) => {
                        self.enter_as(
                            key,
                            description,
                            self.now,
                            Err(Blocked::plain(State::Unknown)),
                        );
                    }
                    None => {}
                },
                _ => self.change(key, description),
            }
        }
    }
}

/// Returns the CPU that the task runs on, or why it does not run.
fn state_of(task: &Task) -> Result<u32, Blocked> {
    if task.status.state == Status::RUNNING { Ok(task.cpu) } else { Err(Blocked::of(task.status)) }
}
