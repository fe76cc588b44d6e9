//! Handles the records that say who a thread is: descriptions, forks and renames.

use std::sync::Arc;

use super::Model;
use super::activity::{Activity, Woken};
use super::reason::Blocked;
use super::registry::Description;
use super::throttles::HeldFor;
use crate::containers::Container;
use crate::records::{Rename, Status, Task, ThreadKey};
use tracer_format::schema::{
    Class, Ended, Fork, Gap, GapReason, Name, Nanos, OptionalClass, State, WakeSource,
};
use tracer_format::text::{from_bytes, until_nul};
use tracer_symbols::untrusted::Pid;

impl Model {
    /// Handles a task description, which the kernel sends when a thread is new to the recorder,
    /// enters or leaves the scope, calls exec, or changes its cgroup.
    pub(super) fn describe(&mut self, task: &Task, cgroup: &[u8]) {
        let (key, in_scope) = (task.key, task.flags & Task::IN_SCOPE != 0);
        if self.registry.threads.get(&key).is_some_and(|known| known.process != task.process) {
            // The key has been reused, and the end of its previous thread was lost.
            self.retire(key, self.start, None);
        }
        let known = self.registry.threads.get(&key).filter(|thread| !thread.gone);
        let was_in_scope = known.map(|thread| thread.in_scope);
        if known.is_none() && self.registry.alive() >= self.config.max_threads {
            return self.losses.refuse_thread(self.now);
        }

        let dead_cpu = task.dead_threads_cpu as Nanos;
        let new_process =
            self.registry.meet_process(task.process, task.ids.pid, dead_cpu, self.now);
        let cgroup = match task.flags & Task::NO_CGROUP {
            0 => Some(cgroup_path(cgroup)),
            _ => self.host.cgroup(task.ids.tid),
        };
        let cgroup = cgroup.map(|path| self.names.share(path));
        // The container is looked up first, since the process's files may be reached through it.
        let container =
            cgroup.as_ref().and_then(|path| self.host.container(path, Pid(task.ids.pid)));
        let exe = self.update_image(task, new_process);
        let description = Description {
            ids: bytemuck::cast(task.ids),
            comm: self.names.share(comm(&task.comm)),
            exe,
            command: self.command(task, new_process),
            uid: task.uid,
            kernel_thread: task.flags & Task::KERNEL_THREAD != 0,
            container,
            cgroup,
        };
        if was_in_scope.is_none() {
            self.registry.add(key, task.process, description.clone(), self.now);
        }
        let Some(thread) = self.registry.threads.get_mut(&key) else { return };
        (thread.parent, thread.seen_at, thread.suspended) = (task.parent, task.ts as Nanos, None);
        let place = (description.cgroup.clone(), description.container.clone());
        let moved_in = self.note_move(task, was_in_scope == Some(true), &place.0);

        match (was_in_scope == Some(true), in_scope) {
            (false, true) => self.enter(task, description),
            (true, false) => {
                let end = if task.lost_at == 0 { self.now } else { self.past(task.lost_at) };
                self.leave_scope(key, description, end);
            }
            _ if task.cause == Task::EXECED => {
                self.end_calls(key, Ended::Unwound);
                self.new_row(key, description);
            }
            _ => self.change(key, description),
        }
        self.regain_sight(task);
        self.publish_found_titles();
        match task.cause {
            Task::FORKED if in_scope => self.fork(task),
            Task::GROUP_MOVED => self.move_other_threads(task, place, moved_in),
            _ => {}
        }
    }

    pub(super) fn rename(&mut self, rename: &Rename) {
        let Some(thread) = self.registry.threads.get(&rename.key) else { return };
        let comm = self.names.share(comm(&rename.comm));
        self.change(rename.key, Description { comm, ..thread.description.clone() });
    }

    /// Asks again for the names of containers whose runtime was slow to answer.
    pub(super) fn name_containers(&mut self) {
        let is_nameless =
            |it: &Description| it.container.as_ref().is_some_and(|it| it.store.is_none());
        let threads = self.registry.threads.values();
        let nameless =
            threads.filter(|it| it.in_scope && !it.exited && is_nameless(&it.description));
        let mut nameless = Vec::from_iter(nameless.map(|it| (it.key, it.description.clone())));
        nameless.sort_by_key(|(_, description)| description.ids);
        for (key, description) in nameless {
            let pid = Pid(description.ids[0]);
            let container = description.cgroup.as_ref().and_then(|it| self.host.container(it, pid));
            if container.as_ref().is_some_and(|container| container.store.is_some()) {
                self.change(key, Description { container, ..description });
            }
        }
    }

    /// Gives the thread a new row in `tasks` if its description has changed.
    fn change(&mut self, key: ThreadKey, description: Description) {
        if self.registry.threads.get(&key).is_some_and(|thread| thread.description != description) {
            self.new_row(key, description);
        }
    }

    fn new_row(&mut self, key: ThreadKey, description: Description) {
        let thread = self.registry.in_scope_mut(key);
        let in_scope =
            thread.map(|thread| thread.split_run(self.now, &mut self.cpus, &mut self.rows));
        self.registry.redescribe(key, description, self.now);
        if in_scope.is_some() {
            self.registry.task(key, &mut self.rows);
        }
    }

    /// Takes a thread that has just been described into the scope.
    fn enter(&mut self, task: &Task, description: Description) {
        // A thread that moved with its leader is described only at its next switch or task scan, so
        // its entry is dated back to the move.
        let moved_in = self.registry.processes.get(&task.process).and_then(|p| p.moved_in.as_ref());
        let moved_in = moved_in.filter(|(ts, cgroup)| {
            task.cause == Task::DISCOVERED
                && *cgroup == description.cgroup
                && !self.losses.any_since(Class::Lifecycle, *ts)
        });
        let since = moved_in.map_or(self.now, |(ts, _)| *ts);
        self.enter_as(task.key, description, since, doing(task));
        if let Some(since) = self.registry.threads.get(&task.key).map(|thread| thread.since) {
            self.take_early_samples(task.ids.tid, since);
        }
    }

    /// Notes that a whole process has moved. Returns since when its threads have been in this
    /// cgroup.
    fn note_move(&mut self, leader: &Task, was_in_scope: bool, cgroup: &Option<Name>) -> Nanos {
        let process = self.registry.processes.get_mut(&leader.process);
        let Some(process) = process.filter(|_| leader.cause == Task::GROUP_MOVED) else {
            return self.now;
        };
        let in_scope = leader.flags & Task::IN_SCOPE != 0;
        let unfound = process
            .moved_in
            .as_ref()
            .filter(|(ts, _)| process.brought_threads && *ts > self.task_scan_began);
        match unfound {
            // Under cgroup v1 a process is moved once for each hierarchy.
            Some((ts, before)) if in_scope && before == cgroup => return *ts,
            // The process moves on before a task scan has found its other threads, so their time
            // here is missing.
            Some(&(ts, _)) => {
                let (ts, class, reason) =
                    (ts.max(self.start), Class::Lifecycle, GapReason::KernelSkipped);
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
    fn regain_sight(&mut self, task: &Task) {
        let sched = self.switches.covers(OptionalClass::Sched, task.ts as Nanos);
        if let Some(thread) = self.registry.in_scope_mut(task.key).filter(|_| sched)
            && std::mem::take(&mut thread.out_of_sight)
            && matches!(thread.activity, Activity::Unknown)
        {
            let doing = self.unless_taken(doing(task));
            self.assume(task.key, self.now, doing);
        }
    }

    /// Replaces a state of running by an unknown one if another thread is on that CPU.
    fn unless_taken(&mut self, doing: Result<u32, Blocked>) -> Result<u32, Blocked> {
        doing.and_then(|cpu| match self.cpus.get(cpu).holder {
            None => Ok(cpu),
            Some(_) => Err(Blocked::plain(State::Unknown)),
        })
    }

    fn enter_as(
        &mut self,
        key: ThreadKey,
        description: Description,
        since: Nanos,
        doing: Result<u32, Blocked>,
    ) {
        let doing = self.unless_taken(doing);
        let Some(thread) = self.registry.threads.get(&key) else { return };
        let free_since = doing.map_or(0, |cpu| self.cpus.get(cpu).free_since);
        let since = since.max(thread.accounted_until).max(free_since);
        self.registry.set_in_scope(key, true);
        self.registry.redescribe(key, description, since);
        self.registry.task(key, &mut self.rows);
        if self.switches.on.has(OptionalClass::Sched) {
            self.assume(
                key,
                since.max(self.switches.on_since[OptionalClass::Sched as usize]),
                doing,
            );
        }
    }

    /// Begins a run or a wait whose switch was not seen.
    fn assume(&mut self, key: ThreadKey, since: Nanos, doing: Result<u32, Blocked>) {
        let Some(thread) = self.registry.in_scope_mut(key) else { return };
        match doing {
            Ok(cpu) => thread.begin_run(since, cpu, true, &mut self.cpus),
            Err(blocked) => thread.begin_wait(since, blocked, true),
        }
        if let Activity::Waiting(waiting) = &mut thread.activity {
            waiting.assumed = true;
            // If it is blocked, all of its time in a queue is still to come.
            if !matches!(waiting.blocked.state, State::Preempted | State::Unknown) {
                waiting.held = HeldFor::SoFar(0);
            }
        }
    }

    fn leave_scope(&mut self, key: ThreadKey, description: Description, end: Nanos) {
        self.close(key, end);
        let Some(thread) = self.registry.threads.get_mut(&key) else { return };
        thread.accounted_until = thread.accounted_until.max(end);
        let since = thread.accounted_until.max(thread.since);
        self.registry.set_in_scope(key, false);
        self.registry.redescribe(key, description, since);
        self.registry.task(key, &mut self.rows);
    }

    /// Cuts what the thread has open, since the trace follows the thread no further.
    pub(super) fn close(&mut self, key: ThreadKey, end: Nanos) {
        self.end_calls(key, Ended::Cut);
        if let Some(thread) = self.registry.in_scope_mut(key) {
            thread.interrupt(end, State::Running, &mut self.cpus, &mut self.rows);
        }
    }

    fn fork(&mut self, task: &Task) {
        let creator = self.registry.task(task.creator, &mut self.rows);
        let Some(child) = self.registry.in_scope_mut(task.key) else { return };
        if let (Some(task_id), Some(child_task_id)) = (creator, child.task) {
            self.rows.forks.push(Fork { ts: self.now, task_id, child_task_id });
        }
        if let Activity::Waiting(waiting) = &mut child.activity {
            let source = Some(WakeSource::Task);
            waiting.woken = Woken::At { ts: self.now, source, waker: creator, signaled: false };
            waiting.held = HeldFor::SoFar(0);
            (waiting.blocked, waiting.cut, waiting.assumed) =
                (Blocked::plain(State::New), false, false);
        }
    }

    /// Applies a leader's cgroup move to the other threads, for which the kernel sends no record
    /// yet.
    fn move_other_threads(
        &mut self,
        leader: &Task,
        place: (Option<Name>, Option<Arc<Container>>),
        since: Nanos,
    ) {
        let in_scope = leader.flags & Task::IN_SCOPE != 0;
        let Some(process) = self.registry.processes.get_mut(&leader.process) else { return };
        process.moved_in = in_scope.then(|| (since, place.0.clone()));
        let others: Vec<_> =
            process.threads.iter().copied().filter(|&key| key != leader.key).collect();
        for key in others {
            let Some(thread) = self.registry.threads.get_mut(&key) else { continue };
            let (cgroup, container) = place.clone();
            let description = Description { cgroup, container, ..thread.description.clone() };
            match (thread.in_scope, in_scope) {
                (true, false) => {
                    thread.suspended = Some(thread.activity);
                    self.leave_scope(key, description, self.now);
                }
                // A thread that leaves and returns without a switch sees no change, so no
                // description will come.
                (false, true) => match thread.suspended.take() {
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
fn doing(task: &Task) -> Result<u32, Blocked> {
    if task.status.state == Status::RUNNING { Ok(task.cpu) } else { Err(Blocked::of(task.status)) }
}

fn comm(bytes: &[u8]) -> Name {
    from_bytes(until_nul(bytes)).into()
}

/// Builds a cgroup's path from its names, which come leaf first and each end in a NUL.
pub(super) fn cgroup_path(names: &[u8]) -> Name {
    let names = names.rsplit(|&byte| byte == 0).filter(|name| !name.is_empty());
    format!("/{}", names.map(from_bytes).collect::<Vec<_>>().join("/")).into()
}
