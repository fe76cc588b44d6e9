//! Handles the records that say who a thread is: descriptions, forks and renames.

use tracer_format::schema::{Fork, Name, Nanos, State, WakeSource};
use tracer_format::text::{from_bytes, until_nul};
use tracer_symbols::untrusted::Pid;

use crate::model::Model;
use crate::model::state::{Activity, Blocked, Description, ThrottledTime, Woken};
use crate::records::{Rename, Task, ThreadKey};

impl Model {
    /// Handles a task description, which the kernel sends when a thread is new to the recorder,
    /// enters or leaves the scope, calls exec, or changes its cgroup.
    pub(in crate::model) fn describe(&mut self, task: &Task, cgroup: &[u8]) {
        let key = task.key;
        let in_scope = task.flags & Task::IN_SCOPE != 0;
        if self.registry.threads.get(&key).is_some_and(|known| known.process != task.process) {
            // The key has been reused, and the end of its previous thread was lost.
            self.end_thread(key, self.start, None);
        }
        let known = self.registry.threads.get(&key).filter(|thread| !thread.gone);
        let was_in_scope = known.map(|thread| thread.in_scope);
        if known.is_none() && self.registry.alive() >= self.config.max_threads {
            return self.losses.refuse_thread(self.now);
        }

        let dead_cpu = task.dead_threads_cpu as Nanos;
        let new_process =
            self.registry.register_process(task.process, task.ids.pid, dead_cpu, self.now);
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
            thread_name: self.described_thread_name(task, was_in_scope == Some(true)),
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
        (thread.parent, thread.seen_at, thread.activity_before_move) =
            (task.parent, task.ts as Nanos, None);
        let place = (description.cgroup.clone(), description.container.clone());
        let moved_in = self.note_move(task, was_in_scope == Some(true), &place.0);

        match (was_in_scope == Some(true), in_scope) {
            (false, true) => self.enter(task, description),
            (true, false) => {
                let end = if task.lost_at == 0 { self.now } else { self.past(task.lost_at) };
                self.leave_scope(key, description, end);
            }
            _ if task.cause == Task::EXECED => {
                self.end_calls_at_exec(key);
                self.end_schedulers(task.process, true);
                self.new_row(key, description);
            }
            _ => self.change(key, description),
        }
        self.resume_tracking(task);
        self.publish_found_titles();
        match task.cause {
            Task::FORKED if in_scope => self.fork(task),
            Task::GROUP_MOVED => self.move_other_threads(task, place, moved_in),
            _ => {}
        }
    }

    pub(in crate::model) fn rename(&mut self, rename: &Rename) {
        let thread_name = self.changed_thread_name(rename);
        let Some(thread) = self.registry.threads.get(&rename.key) else { return };
        let comm = self.names.share(comm(&rename.comm));
        self.change(rename.key, Description { comm, thread_name, ..thread.description.clone() });
    }

    /// Asks again for the names of containers whose runtime was slow to answer.
    pub(in crate::model) fn name_containers(&mut self) {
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
    pub(super) fn change(&mut self, key: ThreadKey, description: Description) {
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
            self.redescribe_carrier(key);
        }
    }

    /// Adds the row of `forks`, and treats the creator as the waker of the new thread's first wait.
    fn fork(&mut self, task: &Task) {
        let creator = self.registry.task(task.creator, &mut self.rows);
        let Some(child) = self.registry.in_scope_mut(task.key) else { return };
        if let (Some(task_id), Some(child_task_id)) = (creator, child.task) {
            self.rows.forks.push(Fork { ts: self.now, task_id, child_task_id });
        }
        if let Activity::Waiting(waiting) = &mut child.activity {
            let source = Some(WakeSource::Task);
            waiting.woken = Woken::At { ts: self.now, source, waker: creator, signaled: false };
            waiting.throttled = ThrottledTime::SoFar(0);
            (waiting.blocked, waiting.cut, waiting.assumed) =
                (Blocked::plain(State::New), false, false);
        }
    }
}

fn comm(bytes: &[u8]) -> Name {
    from_bytes(until_nul(bytes)).into()
}

/// Builds a cgroup's path from its names, which come leaf first and each end in a NUL.
pub fn cgroup_path(names: &[u8]) -> Name {
    let names = names.rsplit(|&byte| byte == 0).filter(|name| !name.is_empty());
    format!("/{}", names.map(from_bytes).collect::<Vec<_>>().join("/")).into()
}
